#include "dispatch/os/thread.h"

#include <process.h>
#include <stdlib.h>

#include "dispatch/os/windows/wide.h"

struct start {
    void *(*run)(void *);
    void *argument;
};

static unsigned __stdcall run_thread(void *allocated) {
    const struct start start = *(struct start *)allocated;
    free(allocated);
    start.run(start.argument);
    return 0;
}

bool lowtri_start_thread(lowtri_thread *thread, void *(*run)(void *), void *argument) {
    struct start *start = malloc(sizeof *start);
    if (!start) return false;
    *start = (struct start){run, argument};
    *thread = (HANDLE)_beginthreadex(NULL, 0, run_thread, start, 0, NULL);
    if (!*thread) free(start);
    return *thread != NULL;
}

void lowtri_join_thread(lowtri_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

bool lowtri_thread_was_ended(lowtri_thread thread) {
    return WaitForSingleObject(thread, 0) == WAIT_OBJECT_0;
}

/* Looked up, since MinGW's import libraries lack it. */
void lowtri_name_this_thread(const char *name) {
    typedef HRESULT WINAPI describer(HANDLE, PCWSTR);
    describer *describe = (describer *)(void (*)(void))GetProcAddress(
        GetModuleHandleW(L"kernel32.dll"), "SetThreadDescription");
    wchar_t wide[MAX_WIDE_PATH];
    if (describe && widen(name, wide)) describe(GetCurrentThread(), wide);
}

void lowtri_sleep_while_equal(atomic_int *word, int value) {
    WaitOnAddress((void *)word, &value, sizeof value, INFINITE);
}

void lowtri_wake_one(atomic_int *word) {
    WakeByAddressSingle((void *)word);
}

int lowtri_process_id(void) {
    return (int)GetCurrentProcessId();
}

void lowtri_stay_loaded(void) {
    static const wchar_t here = 0;
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       &here, &module);
}
