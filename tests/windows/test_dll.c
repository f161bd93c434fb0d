/* The DLL loads by itself, stays under its threads when a host frees it, and saves its record when
 * the host ends. */
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "lowtri.h"

#define FIND(library, name) ((__typeof__(name) *)(void (*)(void))GetProcAddress(library, #name))

static int fail(const char *cause) {
    puts(cause);
    return 1;
}

static int act_as_host(const char *path) {
    HMODULE library = LoadLibraryA(path);
    if (!library) return fail("the DLL did not load");
    if (GetProcAddress(library, "lowtri_pool_run") ||
        GetProcAddress(library, "hwloc_topology_init"))
        return fail("the DLL exports more than the header");

    static float input[4][256][64], output[4][256][64];
    input[3][0][0] = 1;
    const lowtri_attention call = {.size = sizeof call,
                                   .batch = 1,
                                   .heads = 4,
                                   .queries = 256,
                                   .keys = 256,
                                   .width = 64,
                                   .q.data = input,
                                   .k.data = input,
                                   .v.data = input,
                                   .out.data = output};
    const lowtri_options options = {.size = sizeof options, .threads = 2};
    lowtri_context *context = NULL;
    if (FIND(library, lowtri_context_create)(&options, &context, NULL) ||
        FIND(library, lowtri_attend)(context, &call, NULL) || output[3][255][0] != 1.0F / 256)
        return fail("attention did not run");
    FreeLibrary(library);
    return GetModuleHandleA("liblowtri-0.dll") ? 0 : fail("it was unloaded under its threads");
}

int main(int argc, char **argv) {
    if (argc != 2) return act_as_host(getenv("HOSTED_DLL"));
    char folder[MAX_PATH], record[MAX_PATH], text[4096] = "";
    if (!GetTempPathA(MAX_PATH, folder) || !GetTempFileNameA(folder, "low", 0, record) ||
        !DeleteFileA(record))
        return fail("there is no temporary folder");
    _putenv_s("HOSTED_DLL", argv[1]);
    _putenv_s("LOWTRI_RECORD", record);
    if (_spawnl(_P_WAIT, argv[0], "host", NULL) != 0) return fail("the host failed");

    FILE *file = fopen(record, "rb");
    if (!file || !fread(text, 1, sizeof text - 1, file)) return fail("there is no record");
    return strstr(text, "\"kv_heads\"") ? 0 : fail("the record lacks the host's call");
}
