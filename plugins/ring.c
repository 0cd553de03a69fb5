/* ring.py in C, with the same digest. Build it with make. */
#include <string.h>

#include "aurora.h"

#define HOP 1.0

typedef struct {
    double tokens, hops;
} ring;

static void pass_on(aurora_client *client, int64_t hops) {
    int64_t next = (aurora_unit(client) + 1) % client->units;
    hops += 1;
    aurora_send_message(client, next, aurora_now(client) + HOP, &hops, sizeof hops);
}

static void initialize(aurora_client *client, void *state) {
    (void)state;
    pass_on(client, 0);
}

static void run(aurora_client *client, void *state) {
    ring *self = (ring *)state;
    while (aurora_can_run(client)) {
        double time;
        int64_t hops;
        if (!aurora_get_next_message_timestamp(client, &time)) {
            aurora_end_run(client);
            continue;
        }
        aurora_set_sim_time(client, time);
        memcpy(&hops, aurora_get_next_message(client).data, sizeof hops);
        self->tokens += 1;
        self->hops += (double)hops;
        pass_on(client, hops);
        aurora_inc_event_counter(client, 1);
    }
}

static void uninitialize(aurora_client *client, void *state) {
    ring *self = (ring *)state;
    AURORA_RECORD(client, "Seen: tokens, hops", self->tokens, self->hops);
}

AURORA_PLUGINS({"Ring", sizeof(ring), initialize, run, uninitialize, NULL, NULL, NULL})
