#include "dispatch/os/tool_system.h"

#include <math.h>
#include <windows.h>

double lowtri_available_bytes(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    if (!GlobalMemoryStatusEx(&memory)) return INFINITY;
    return fmin((double)memory.ullAvailPhys, (double)memory.ullAvailPageFile);
}
