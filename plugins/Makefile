# aurora.h lies beside the samples: one way in a checkout, another in an installed package.
INCLUDE ?= $(firstword $(wildcard ../aurora/include ../../include))
CFLAGS ?= -O2 -Wall -Wextra
LIBRARY := libring.$(if $(filter Darwin,$(shell uname -s)),dylib,so)

# Fused multiply-adds would round differently from one processor to the next.
$(LIBRARY): ring.c $(INCLUDE)/aurora.h
	$(CC) -std=c99 -ffp-contract=off -shared -fPIC -I$(INCLUDE) $(CFLAGS) -o $@ ring.c

.PHONY: clean
clean:
	rm -f $(LIBRARY)
