/* Compiles only if slots.h agrees with the runtime's own headers. */
#include <onnxruntime_c_api.h>
#include <stddef.h>

#include "host/slots.h"

DEFINE_TABLES(own_)

#define CHECK_SLOT(table, skipped, result, name, ...)                                     \
    _Static_assert(offsetof(table, name) == offsetof(struct own_##table, name),           \
                   #name " is elsewhere");                                                \
    _Static_assert(_Generic(((table *)0)->name, result(*)(__VA_ARGS__) : 1, default : 0), \
                   #name " has another type");
BASE_SLOTS(CHECK_SLOT, OrtApiBase)
API_SLOTS(CHECK_SLOT, OrtApi)
EP_API_SLOTS(CHECK_SLOT, OrtEpApi)
EP_SLOTS(CHECK_SLOT, OrtEp)
FACTORY_SLOTS(CHECK_SLOT, OrtEpFactory)
COMPUTE_SLOTS(CHECK_SLOT, OrtNodeComputeInfo)

#define CHECK_CONSTANT(name, value) _Static_assert((name) == (value), #name " has another value");
CONSTANTS(CHECK_CONSTANT)

#if ORT_API_VERSION == 24
#define CHECK_SIZE(table) \
    _Static_assert(sizeof(table) == sizeof(struct own_##table), #table " has another size");
CHECK_SIZE(OrtEp)
CHECK_SIZE(OrtEpFactory)
CHECK_SIZE(OrtNodeComputeInfo)
CHECK_SIZE(OrtNodeFusionOptions)
#endif
