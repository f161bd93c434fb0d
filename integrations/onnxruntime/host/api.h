/* ONNX Runtime's function tables. The provider links nothing of the runtime. */
#pragma once

#include <stdbool.h>

#include "host/slots.h"
#include "kernels/contract/range.h"
#include "lowtri.h"

#ifdef _WIN32
#define ORTCHAR_T wchar_t
#define ORT_FILE L"" __FILE__
#define EXPORTED __declspec(dllexport)
#else
#define ORTCHAR_T char
#define ORT_FILE __FILE__
#define EXPORTED __attribute__((visibility("default")))
#endif

#define CONSTANT(name, value) name = (value),
enum { CONSTANTS(CONSTANT) };
typedef int ONNXTensorElementDataType, OrtErrorCode, OrtHardwareDeviceType, OrtLoggingLevel,
    OrtOpAttrType;
typedef struct OrtApi OrtApi;
typedef struct OrtApiBase OrtApiBase;
typedef struct OrtDataTransferImpl OrtDataTransferImpl;
typedef struct OrtEp OrtEp;
typedef struct OrtEpApi OrtEpApi;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtEpFactory OrtEpFactory;
typedef struct OrtEpGraphSupportInfo OrtEpGraphSupportInfo;
typedef struct OrtGraph OrtGraph;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtLogger OrtLogger;
typedef struct OrtNode OrtNode;
typedef struct OrtNodeComputeContext OrtNodeComputeContext;
typedef struct OrtNodeComputeInfo OrtNodeComputeInfo;
typedef struct OrtNodeFusionOptions OrtNodeFusionOptions;
typedef struct OrtOpAttr OrtOpAttr;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;
typedef struct OrtValueInfo OrtValueInfo;
DEFINE_TABLES()

/* The oldest runtime that has all that is called here: 1.24. */
enum { RUNTIME_API_VERSION = 24 };

#define PRINTF_LIKE(first) __attribute__((format(printf, first, (first) + 1)))

#define LOG(logger, level, text)                                                                  \
    succeeded(ort->Logger_LogMessage(logger, ORT_LOGGING_LEVEL_##level, text, ORT_FILE, __LINE__, \
                                     __func__))

extern const OrtApi *ort;

/* Releases the status. */
static inline bool succeeded(OrtStatus *status) {
    if (status) ort->ReleaseStatus(status);
    return !status;
}

static inline OrtStatus *out_of_memory(void) {
    return ort->CreateStatus(ORT_FAIL, "lowtri: out of memory");
}

/* Whether the session's entry is "1". A provider's own options are under "ep.lowtri.". */
static inline bool is_switched_on(const OrtSessionOptions *options, const char *key) {
    char value[2];
    size_t bytes = sizeof value;
    return succeeded(ort->GetSessionConfigEntry(options, key, value, &bytes)) && *value == '1';
}
