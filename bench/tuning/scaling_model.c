/* How a call would scale on ideal cores. Its plan for that many workers is timed a task at a time
 * on one thread, and those times are scheduled. Memory, caches and barriers are taken to be free.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/tuning/rows.h"
#include "dispatch/api/context.h"
#include "kernels/contract/range.h"

enum { REPEATS = 7, MOST_TASKS = 1 << 16, SERVER_WORKERS = 64, HUGE_PAGE = 2 << 20 };

enum pass { FORWARD, BACKWARD, APPEND };

struct subject {
    const char *name;
    enum pass pass;
    lowtri_context *context;
    struct workload workload;
    lowtri_gradients gradients;
    lowtri_append append;
};

/* The least that each step has taken. A negative time is never a task's, and ends a phase. */
struct timeline {
    int64_t workers, count;
    double serial, seconds[MOST_TASKS];
    bool is_first_run;
};

static void note(struct timeline *line, double seconds) {
    if (line->count == MOST_TASKS) return;
    double *least = &line->seconds[line->count++];
    *least = line->is_first_run ? seconds : fmin(*least, seconds);
}

static void note_serial(struct timeline *line, double seconds) {
    line->serial = line->is_first_run ? seconds : fmin(line->serial, seconds);
}

/* In whole huge pages, or the tasks on its ends would meet smaller pages than the others. */
static void *allocate(size_t bytes) {
    void *memory = aligned_alloc(HUGE_PAGE, (size_t)round_up((int64_t)bytes, HUGE_PAGE));
    if (!memory) lowtri_bench_require(LOWTRI_OUT_OF_MEMORY, &(lowtri_error){"memory ran out"});
    return memory;
}

static size_t plan_bytes(const struct subject *subject, int64_t workers) {
    const lowtri_attention *call = &subject->workload.call;
    size_t bytes = 0;
    lowtri_error error;
    lowtri_bench_require(subject->pass == BACKWARD
                             ? lowtri_backward_plan_size(subject->context, call,
                                                         &subject->gradients, workers, &bytes,
                                                         &error)
                             : lowtri_plan_size(subject->context, call, workers, &bytes, &error),
                         &error);
    return bytes;
}

static void time_plan(struct subject *subject, struct timeline *line, void *memory, size_t bytes) {
    lowtri_attention *call = &subject->workload.call;
    lowtri_workload_rotate(&subject->workload, call);
    lowtri_plan *plan = NULL;
    lowtri_error error;
    double start = lowtri_now();
    lowtri_bench_require(
        subject->pass == BACKWARD
            ? lowtri_backward_plan_init(subject->context, call, &subject->gradients, line->workers,
                                        memory, bytes, &plan, &error)
            : lowtri_plan_init(subject->context, call, line->workers, memory, bytes, &plan, &error),
        &error);
    note_serial(line, lowtri_now() - start);
    for (int64_t phase = 0; phase < lowtri_plan_phases(plan); phase++) {
        for (int64_t task = 0; task < lowtri_plan_tasks(plan, phase); task++) {
            start = lowtri_now();
            lowtri_plan_run(plan, phase, task, 0);
            note(line, lowtri_now() - start);
        }
        note(line, -1);
    }
}

struct stopwatch {
    struct timeline *line;
    double parallel_seconds;
};

static void time_each(void *host, int64_t count, lowtri_body *body, void *work) {
    struct stopwatch *watch = host;
    const double first = lowtri_now();
    for (int64_t i = 0; i < count; i++) {
        const double start = lowtri_now();
        body(work, i);
        note(watch->line, lowtri_now() - start);
    }
    note(watch->line, -1);
    watch->parallel_seconds = lowtri_now() - first;
}

static void time_append(const struct subject *subject, struct timeline *line) {
    struct stopwatch watch = {line, 0};
    const lowtri_runner runner = {sizeof runner, time_each, &watch, line->workers};
    lowtri_error error;
    const double start = lowtri_now();
    lowtri_bench_require(
        lowtri_cache_append_on(subject->context, &subject->append, &runner, &error), &error);
    note_serial(line, lowtri_now() - start - watch.parallel_seconds);
}

/* Where the time of a schedule goes. The last three add up to its idle share. */
struct schedule {
    double seconds, work;
    int64_t tasks;
    double in_serial, in_long_tasks, in_uneven_ends;
};

/* Each task goes to the worker that is free first. */
static struct schedule schedule_of(const struct timeline *line) {
    const double workers = (double)line->workers;
    struct schedule schedule = {.seconds = line->serial,
                                .work = line->serial,
                                .in_serial = line->serial * (workers - 1) / workers};
    for (int64_t i = 0; i < line->count; i++) {
        double ends[SERVER_WORKERS] = {0}, work = 0, longest = 0, last = 0;
        for (; i < line->count && line->seconds[i] >= 0; i++, schedule.tasks++) {
            double *earliest = ends;
            for (double *end = ends; end < ends + line->workers; end++)
                if (*end < *earliest) earliest = end;
            *earliest += line->seconds[i];
            work += line->seconds[i];
            longest = fmax(longest, line->seconds[i]);
            last = fmax(last, *earliest);
        }
        schedule.seconds += last;
        schedule.work += work;
        schedule.in_long_tasks += fmax(longest - work / workers, 0);
        schedule.in_uneven_ends += last - fmax(longest, work / workers);
    }
    return schedule;
}

static const char *limit_of(const struct schedule *schedule) {
    if (schedule->in_serial > fmax(schedule->in_long_tasks, schedule->in_uneven_ends))
        return "planning";
    return schedule->in_long_tasks > schedule->in_uneven_ends ? "its longest task" : "uneven ends";
}

static double time_real_call(struct subject *subject, int threads) {
    lowtri_attention *call = &subject->workload.call;
    lowtri_workload_rotate(&subject->workload, call);
    call->threads = threads;
    const lowtri_runner alone = {sizeof alone, time_each, NULL, 1};
    lowtri_context *context = subject->context;
    lowtri_error error;
    const double start = lowtri_now();
    lowtri_bench_require(
        subject->pass == FORWARD    ? lowtri_attend(context, call, &error)
        : subject->pass == BACKWARD ? lowtri_backward(context, call, &subject->gradients, &error)
        : threads == 1 ? lowtri_cache_append_on(context, &subject->append, &alone, &error)
                       : lowtri_cache_append(context, &subject->append, &error),
        &error);
    return lowtri_now() - start;
}

/* The plans for one worker, for the real threads and for a server take turns with real calls. */
static void model(struct subject *subject) {
    enum { ONE, REAL, SERVER, LINES };
    static struct timeline lines[LINES];
    const int threads = (int)min64(lowtri_context_threads(subject->context), SERVER_WORKERS);
    const int64_t workers[LINES] = {1, threads, SERVER_WORKERS};
    size_t bytes = 1;
    for (int i = 0; subject->pass != APPEND && i < LINES; i++)
        bytes = (size_t)max64((int64_t)bytes, (int64_t)plan_bytes(subject, workers[i]));
    void *memory = allocate(bytes);
    double alone = INFINITY, together = INFINITY;
    for (int run = 0; run < REPEATS; run++) {
        for (int i = 0; i < LINES; i++) {
            lines[i].workers = workers[i], lines[i].count = 0, lines[i].is_first_run = run == 0;
            if (subject->pass == APPEND)
                time_append(subject, &lines[i]);
            else
                time_plan(subject, &lines[i], memory, bytes);
        }
        alone = fmin(alone, time_real_call(subject, 1));
        together = fmin(together, time_real_call(subject, threads));
    }
    free(memory);
    const struct schedule one = schedule_of(&lines[ONE]), real = schedule_of(&lines[REAL]);
    const struct schedule server = schedule_of(&lines[SERVER]);
    printf("  %-24s %6.2fx %6.2fx %6lld %6.1fx %4.0f%% %6.2fx %7.2f  %s\n", subject->name,
           one.seconds / real.seconds, alone / together, (long long)server.tasks,
           one.seconds / server.seconds, 100 * server.work / server.seconds / SERVER_WORKERS,
           server.work / one.work, 1e6 * lines[SERVER].serial, limit_of(&server));
}

static void model_backward(struct subject *subject) {
    lowtri_attention *call = &subject->workload.call;
    const size_t rows = (size_t)(call->heads * call->queries);
    const size_t row_bytes = (size_t)call->width * sizeof(float);
    const size_t cache_bytes = (size_t)(call->kv_heads * call->keys) * row_bytes;
    char *memory = allocate(rows * (row_bytes + sizeof(float)) + 2 * cache_bytes);
    subject->gradients = (lowtri_gradients){.size = sizeof subject->gradients,
                                            .d_out = call->q,
                                            .d_k.data = memory,
                                            .d_v.data = memory + cache_bytes,
                                            .d_q.data = memory + 2 * cache_bytes};
    call->lse = (float *)(memory + 2 * cache_bytes + rows * row_bytes);
    lowtri_error error;
    lowtri_bench_require(lowtri_attend(subject->context, call, &error), &error);
    model(subject);
    free(memory);
}

/* The workload's K and V are the new tokens of an f16 cache. */
static void model_append(struct subject *subject) {
    const lowtri_attention *call = &subject->workload.call;
    const size_t bytes =
        (size_t)(call->kv_heads * call->keys * lowtri_row_bytes(LOWTRI_F16, call->width));
    char *caches = allocate(2 * bytes);
    const int32_t length = (int32_t)call->keys;
    subject->append = (lowtri_append){.size = sizeof subject->append,
                                      .batch = 1,
                                      .kv_heads = call->kv_heads,
                                      .tokens = length,
                                      .keys = length,
                                      .width = call->width,
                                      .k = call->k,
                                      .v = call->v,
                                      .k_cache = {.data = caches, .type = LOWTRI_F16},
                                      .v_cache = {.data = caches + bytes, .type = LOWTRI_F16},
                                      .cache_lens = &length};
    model(subject);
    free(caches);
}

void lowtri_bench_scaling_model(lowtri_context *context) {
    static const struct {
        const char *name;
        enum pass pass;
        int64_t heads, kv_heads, width, queries, keys;
    } rows[] = {
        {"prefill, 32/8, 512", FORWARD, 32, 8, 128, 512, 512},
        {"prefill, 32/8, 2048", FORWARD, 32, 8, 128, 2048, 2048},
        {"prefill, 9/3, 512", FORWARD, 9, 3, 64, 512, 512},
        {"backward, 1b-1k", BACKWARD, 32, 8, 64, 1024, 1024},
        {"backward, 9/3, 2048", BACKWARD, 9, 3, 64, 2048, 2048},
        {"append, 8 heads, 1024", APPEND, 8, 8, 128, 1024, 1024},
        {"decode, 32/8, 8192", FORWARD, 32, 8, 128, 1, 8192},
        {"decode, 8/1, 8192", FORWARD, 8, 1, 128, 1, 8192},
    };
    printf(
        "  All is modelled but for \"measured\", which has the %d threads of the column before.\n",
        lowtri_context_threads(context));
    printf(
        "  %-24s %7s %7s | on %d workers: tasks, speedup, busy, work, serial microseconds, limit\n",
        "", "model", "measured", SERVER_WORKERS);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        const struct shape shape = {.batch = 1,
                                    .heads = rows[i].heads,
                                    .kv_heads = rows[i].kv_heads,
                                    .queries = rows[i].queries,
                                    .keys = rows[i].keys,
                                    .width = rows[i].width,
                                    .value_width = rows[i].width,
                                    .causal = true};
        struct subject subject = {rows[i].name, rows[i].pass, context,
                                  .workload = lowtri_bench_workload(context, &shape)};
        (subject.pass == BACKWARD ? model_backward
         : subject.pass == APPEND ? model_append
                                  : model)(&subject);
        lowtri_workload_destroy(&subject.workload);
    }
}
