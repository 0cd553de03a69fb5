/* Native plugins for Aurora, in C99 or C++. docs/plugins.md is the manual. There is nothing to link. */
#ifndef AURORA_H
#define AURORA_H

#include <stddef.h>
#include <stdint.h>

#define AURORA_ABI 1

/* `data` lasts until the run hook returns. */
typedef struct {
    double time;
    int64_t sender;
    const void *data;
    int64_t size;
} aurora_message;

/* Read the first three members. The functions below call the rest. */
typedef struct {
    int64_t units;
    double begin_time, end_time;

    void *kernel;
    int64_t (*unit)(void *);
    double (*now)(void *);
    double (*window_end)(void *);
    int64_t (*can_run)(void *);
    void (*end_run)(void *);
    int64_t (*has_message)(void *);
    const aurora_message *(*take_message)(void *);
    void (*set_sim_time)(void *, double);
    void (*set_next_event_time)(void *, double);
    void (*inc_event_counter)(void *, int64_t);
    void (*send_message)(void *, int64_t, double, const void *, int64_t);
    void (*write_state)(void *, const void *, int64_t);
    double (*random)(void *);
    int64_t (*integers)(void *, int64_t, int64_t);
    double (*uniform)(void *, double, double);
    double (*exponential)(void *, double);
    double (*normal)(void *, double, double);
    void (*record)(void *, int64_t, const double *, const int64_t *, int64_t);
    void (*tally)(void *, int64_t, double);
    void (*level)(void *, int64_t, double);
    void (*stop)(void *);
    int64_t (*look_up)(int64_t, const char *);
} aurora_client;

/* Each unit has `state_size` zeroed bytes. Any hook but `run` may be NULL; none may throw. */
typedef struct {
    const char *name;
    size_t state_size;
    void (*initialize)(aurora_client *, void *state);
    void (*run)(aurora_client *, void *state);
    void (*uninitialize)(aurora_client *, void *state);
    /* Without these two the state travels as raw bytes, so it must hold no pointers. */
    void (*pack)(aurora_client *, void *state);
    void (*unpack)(aurora_client *, void *state, const void *data, size_t size);
    /* Frees what the state points at, whenever a unit leaves a process. */
    void (*release)(void *state);
} aurora_plugin;

/* One unit of a task-parallel package. post_run may change `exit_code`; anything but 0 is a failure. */
typedef struct {
    int64_t unit, units, exit_code;
    const char *(*call)(int64_t, const char *);
} aurora_task;

/* Either hook may be NULL. They run in the unit's folder. */
typedef struct {
    const char *name;
    void (*pre_run)(aurora_task *);
    void (*post_run)(aurora_task *);
} aurora_task_plugin;

/* A parameter's string lasts until the hook returns, and is NULL for an unknown name. */
static inline const char *aurora_task_parameter(aurora_task *t, const char *name) { return t->call(0, name); }
static inline void aurora_task_add_argument(aurora_task *t, const char *word) { t->call(1, word); }
static inline void aurora_task_fail(aurora_task *t, const char *message) { t->call(2, message); }

typedef struct {
    int64_t abi, count;
    const void *plugins;
} aurora_plugin_list;

#ifdef __cplusplus
#define AURORA_LINKAGE extern "C"
#else
#define AURORA_LINKAGE
#endif
#ifdef _WIN32
#define AURORA_EXPORT AURORA_LINKAGE __declspec(dllexport)
#else
#define AURORA_EXPORT AURORA_LINKAGE __attribute__((visibility("default")))
#endif

/* Once in a library, with an aurora_plugin or an aurora_task_plugin in braces for each plugin. */
#define AURORA_PLUGINS(...) AURORA_LIST_(aurora_manifest, aurora_plugin, __VA_ARGS__)
#define AURORA_TASK_PLUGINS(...) AURORA_LIST_(aurora_task_manifest, aurora_task_plugin, __VA_ARGS__)
#define AURORA_LIST_(symbol, type, ...)                                                                \
    AURORA_EXPORT const aurora_plugin_list *symbol(void) {                                             \
        static const type all[] = {__VA_ARGS__};                                                       \
        static const aurora_plugin_list list = {AURORA_ABI, sizeof all / sizeof *all, all};            \
        return &list;                                                                                  \
    }

static inline int64_t aurora_unit(aurora_client *c) { return c->unit(c->kernel); }
static inline double aurora_now(aurora_client *c) { return c->now(c->kernel); }
static inline double aurora_window_end(aurora_client *c) { return c->window_end(c->kernel); }
static inline int aurora_can_run(aurora_client *c) { return c->can_run(c->kernel) != 0; }
static inline void aurora_end_run(aurora_client *c) { c->end_run(c->kernel); }
static inline void aurora_set_sim_time(aurora_client *c, double time) { c->set_sim_time(c->kernel, time); }
static inline void aurora_stop(aurora_client *c) { c->stop(c->kernel); }

/* False if the window has no message to take. */
static inline int aurora_get_next_message_timestamp(aurora_client *c, double *time) {
    if (!c->has_message(c->kernel)) return 0;
    *time = aurora_now(c);
    return 1;
}
static inline aurora_message aurora_get_next_message(aurora_client *c) { return *c->take_message(c->kernel); }
/* INFINITY says that the unit has no event of its own. */
static inline void aurora_set_next_event_time(aurora_client *c, double time) {
    c->set_next_event_time(c->kernel, time);
}
static inline void aurora_inc_event_counter(aurora_client *c, int64_t n) {
    c->inc_event_counter(c->kernel, n);
}
static inline void aurora_send_message(aurora_client *c, int64_t to, double time, const void *data,
                                       size_t size) {
    c->send_message(c->kernel, to, time, data, (int64_t)size);
}
/* In the pack hook: append to the packed state. */
static inline void aurora_write_state(aurora_client *c, const void *data, size_t size) {
    c->write_state(c->kernel, data, (int64_t)size);
}

static inline double aurora_random(aurora_client *c) { return c->random(c->kernel); }
static inline int64_t aurora_integers(aurora_client *c, int64_t low, int64_t high) {
    return c->integers(c->kernel, low, high);
}
static inline double aurora_uniform(aurora_client *c, double low, double high) {
    return c->uniform(c->kernel, low, high);
}
static inline double aurora_exponential(aurora_client *c, double mean) {
    return c->exponential(c->kernel, mean);
}
static inline double aurora_normal(aurora_client *c, double mean, double deviation) {
    return c->normal(c->kernel, mean, deviation);
}

enum { AURORA_PARAMETER_, AURORA_INPUT_FILE_, AURORA_TABLE_, AURORA_TALLY_, AURORA_LEVEL_, AURORA_FAIL_ };

/* These two are slow, and give NULL for an unknown name. Their strings do not move with the unit. */
static inline const char *aurora_parameter(aurora_client *c, const char *name) {
    return (const char *)(intptr_t)c->look_up(AURORA_PARAMETER_, name);
}
static inline const char *aurora_input_file(aurora_client *c, const char *name) {
    return (const char *)(intptr_t)c->look_up(AURORA_INPUT_FILE_, name);
}
/* Makes aurora_can_run false, and fails the run once the hook has returned. */
static inline void aurora_fail(aurora_client *c, const char *message) { c->look_up(AURORA_FAIL_, message); }

/* Names must be string literals, as each is looked up once. */
#define AURORA_NAMED_(c, what, name, call)                                                             \
    do {                                                                                               \
        static int64_t aurora_id_ = -1;                                                                \
        if (aurora_id_ < 0) aurora_id_ = (c)->look_up(what, "" name);                                  \
        if (aurora_id_ >= 0) call;                                                                     \
    } while (0)
#define AURORA_TALLY(c, name, x) AURORA_NAMED_(c, AURORA_TALLY_, name, (c)->tally((c)->kernel, aurora_id_, x))
#define AURORA_LEVEL(c, name, x) AURORA_NAMED_(c, AURORA_LEVEL_, name, (c)->level((c)->kernel, aurora_id_, x))

/* A row of doubles, as in AURORA_RECORD(client, "Served: wait, size", wait, size). */
#define AURORA_RECORD(c, table, ...)                                                                   \
    do {                                                                                               \
        static int64_t aurora_id_ = -1;                                                                \
        const double aurora_row_[] = {__VA_ARGS__};                                                    \
        int64_t aurora_floats_[sizeof aurora_row_ / sizeof(double)];                                   \
        aurora_record_(c, &aurora_id_, "" table, aurora_row_, aurora_floats_,                          \
                       sizeof aurora_row_ / sizeof(double));                                           \
    } while (0)

static inline void aurora_record_(aurora_client *c, int64_t *id, const char *table, const double *row,
                                  int64_t *is_float, int64_t count) {
    int64_t columns = 1, i;
    if (*id < 0) {
        for (i = 0; table[i]; i++) columns += table[i] == ',';
        if (columns != count) aurora_fail(c, "AURORA_RECORD needs one value for each column");
        else *id = c->look_up(AURORA_TABLE_, table);
    }
    for (i = 0; i < count; i++) is_float[i] = 1;
    if (*id >= 0) c->record(c->kernel, *id, row, is_float, count);
}

#endif
