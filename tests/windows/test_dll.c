/* The DLL loads by itself, and stays under its threads when a host frees it. */
#include <stdio.h>
#include <windows.h>

#include "lowtri.h"

#define FIND(library, name) ((__typeof__(name) *)(void (*)(void))GetProcAddress(library, #name))

static int fail(const char *cause) {
    puts(cause);
    return 1;
}

int main(int argc, char **argv) {
    HMODULE library = argc == 2 ? LoadLibraryA(argv[1]) : NULL;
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
