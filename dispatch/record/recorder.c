#include "dispatch/record/recorder.h"

#include <stdlib.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/os/clock.h"
#include "dispatch/os/thread.h"
#include "dispatch/os/writing.h"
#include "dispatch/record/calls_file.h"

static const double SAVING_INTERVAL_SECONDS = 0.5;

/* What one process has counted. A forked child leaves its parent's alone, locks and all. */
struct ledger {
    int process;
    const char *path;
    atomic_int has_news;
    atomic_bool is_counting, is_saving; /* the locks of the next two */
    struct call_summary counted, unsaved;
    struct ledger *parents;
    lowtri_thread saver;
    atomic_bool has_saver;
};

struct recorder {
    char path[MAX_PATH_BYTES];
    _Atomic(struct ledger *) ledger;
    struct recorder *next;
};

static _Atomic(struct recorder *) recorders;

static void lock(atomic_bool *is_taken) {
    for (int tries = 0; atomic_exchange(is_taken, true); tries++)
        if (tries > 100) lowtri_sleep(1e-5);
}

static void empty(struct call_summary *summary) {
    summary->call_count = summary->unlisted_nanoseconds = summary->count = 0;
}

/* What cannot be written now is kept for the next time. */
static lowtri_status save(struct ledger *ledger, lowtri_error *error) {
    lock(&ledger->is_saving);
    lock(&ledger->is_counting);
    lowtri_add_summary(&ledger->unsaved, &ledger->counted);
    empty(&ledger->counted);
    atomic_store(&ledger->has_news, 0);
    atomic_store(&ledger->is_counting, false);
    const lowtri_status status =
        ledger->unsaved.count ? lowtri_add_to_calls_file(ledger->path, &ledger->unsaved, error)
                              : LOWTRI_OK;
    if (status == LOWTRI_OK) empty(&ledger->unsaved);
    atomic_store(&ledger->is_saving, false);
    return status;
}

static void *keep_saving(void *argument) {
    struct ledger *ledger = argument;
    lowtri_name_this_thread("lowtri-record");
    for (;;) {
        lowtri_sleep_while_equal(&ledger->has_news, 0);
        lowtri_sleep(SAVING_INTERVAL_SECONDS);
        save(ledger, NULL);
    }
    return NULL;
}

/* NULL when memory is short. Without a thread, calls are saved at the end alone. */
static struct ledger *own_ledger(struct recorder *recorder) {
    const int process = lowtri_process_id();
    struct ledger *found = atomic_load(&recorder->ledger);
    if (found && found->process == process) return found;
    struct ledger *made = calloc(1, sizeof *made);
    if (!made) return NULL;
    made->process = process;
    made->path = recorder->path;
    made->parents = found;
    if (!atomic_compare_exchange_strong(&recorder->ledger, &found, made)) {
        free(made);
        return found;
    }
    atomic_store(&made->has_saver, lowtri_start_thread(&made->saver, keep_saving, made));
    return made;
}

void lowtri_record_sequence(struct recorder *recorder, const struct call_tally *tally,
                            bool starts_call) {
    struct ledger *ledger = own_ledger(recorder);
    if (!ledger) return;
    lock(&ledger->is_counting);
    ledger->counted.call_count += starts_call;
    lowtri_add_tally(&ledger->counted, tally);
    atomic_store(&ledger->is_counting, false);
    if (!atomic_exchange(&ledger->has_news, 1)) lowtri_wake_one(&ledger->has_news);
}

/* As the process ends, Windows may have ended the other threads, with a lock in their hands. */
static bool comes_to_rest(const struct ledger *ledger) {
    for (int tries = 0; tries < 1000; tries++) {
        if (!atomic_load(&ledger->is_saving) && !atomic_load(&ledger->is_counting)) return true;
        if (atomic_load(&ledger->has_saver) && lowtri_thread_was_ended(ledger->saver)) break;
        lowtri_sleep(0.01);
    }
    return false;
}

lowtri_status lowtri_save_record(struct recorder *recorder, lowtri_error *error) {
    struct ledger *ledger = atomic_load(&recorder->ledger);
    if (!ledger || ledger->process != lowtri_process_id()) return LOWTRI_OK;
    lowtri_error cause;
    const lowtri_status status = comes_to_rest(ledger)
                                     ? save(ledger, &cause)
                                     : REFUSE(&cause, "an earlier write has not ended");
    if (status == LOWTRI_OK) return status;
    return lowtri_fail(error, status, "the recorded calls were not saved to %.100s: %s",
                       recorder->path, cause.message);
}

__attribute__((destructor)) static void save_all(void) {
    for (struct recorder *each = atomic_load(&recorders); each; each = each->next)
        lowtri_save_record(each, NULL);
}

/* Two threads may each make one for a path. They then share the file as two processes do. */
static struct recorder *recorder_for(const char path[MAX_PATH_BYTES]) {
    struct recorder *recorder = atomic_load(&recorders);
    while (recorder && strcmp(recorder->path, path) != 0) recorder = recorder->next;
    if (recorder) return recorder;
    recorder = calloc(1, sizeof *recorder);
    if (!recorder) return NULL;
    memcpy(recorder->path, path, strlen(path));
    while (!atomic_compare_exchange_weak(&recorders, &recorder->next, recorder)) continue;
    return recorder;
}

lowtri_status lowtri_open_recorder(const char *path, struct recorder **recorder,
                                   lowtri_error *error) {
    static struct call_summary nothing;
    char absolute[MAX_PATH_BYTES];
    if (!lowtri_absolute_path(path, absolute)) return REFUSE(error, "its path is too long");
    TRY(lowtri_add_to_calls_file(absolute, &nothing, error));
    *recorder = recorder_for(absolute);
    return *recorder ? LOWTRI_OK : lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for it");
}
