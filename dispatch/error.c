#include "dispatch/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void lowtri_describe(lowtri_error *error, const char *format, ...) {
    if (!error) return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

struct name_list lowtri_list_names(const char *const *names, int count, const char *quote) {
    struct name_list list = {""};
    while (count > 0 && !names[count - 1]) count--;
    for (int i = 0; i < count; i++) {
        if (!names[i]) continue;
        const size_t used = strlen(list.text);
        const char *before = used == 0 ? "" : i + 1 < count ? ", " : " or ";
        (void)snprintf(list.text + used, sizeof list.text - used, "%s%s%s%s", before, quote,
                       names[i], quote);
    }
    return list;
}
