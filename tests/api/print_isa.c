/* Prints the ISA that dispatch chooses, so that a run under emulation can check it. */
#include <stdio.h>

#include "lowtri.h"

int main(void) {
    lowtri_context *context = NULL;
    lowtri_info info = {.size = sizeof info};
    lowtri_error error;
    const int failed = lowtri_context_create(NULL, &context, &error) != LOWTRI_OK ||
                       lowtri_context_info(context, &info, &error) != LOWTRI_OK;
    puts(failed ? error.message : info.isa);
    lowtri_context_destroy(context);
    return failed;
}
