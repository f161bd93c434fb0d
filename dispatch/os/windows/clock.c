#include "dispatch/os/clock.h"

#include <windows.h>

int64_t lowtri_nanoseconds(void) {
    const int64_t billion = 1000000000;
    LARGE_INTEGER counter, frequency;
    QueryPerformanceCounter(&counter);
    QueryPerformanceFrequency(&frequency);
    const int64_t ticks = counter.QuadPart, rate = frequency.QuadPart;
    return ticks / rate * billion + ticks % rate * billion / rate;
}

/* Less than a millisecond gives up the rest of the thread's turn. */
void lowtri_sleep(double seconds) {
    Sleep((DWORD)(1e3 * seconds));
}
