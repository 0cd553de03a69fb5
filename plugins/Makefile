# aurora.h is here in a copy of the samples, and otherwise in the checkout or the installed package.
INCLUDE ?= $(dir $(firstword $(wildcard ./aurora.h ../aurora/include/aurora.h ../../include/aurora.h)))
CFLAGS ?= -O2 -Wall -Wextra
LIBRARY := libring.$(if $(filter Darwin,$(shell uname -s)),dylib,so)

# Fused multiply-adds would round differently from one processor to the next.
$(LIBRARY): ring.c $(INCLUDE)/aurora.h
	$(CC) -std=c99 -ffp-contract=off -shared -fPIC -I$(INCLUDE) $(CFLAGS) -o $@ ring.c

.PHONY: clean
clean:
	rm -f $(LIBRARY)
