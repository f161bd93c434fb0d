/* The members of ONNX Runtime's function tables that the provider uses. The runtime never moves
 * one, so these stand in for its headers, which its Python package lacks. check_slots.c holds them
 * to the headers.
 *
 * X(table, members skipped before this one, result, name, parameters...) */
#pragma once

#define BASE_SLOTS(X, T) X(T, 0, const OrtApi *, GetApi, uint32_t)

#define API_SLOTS(X, T)                                                                            \
    X(T, 0, OrtStatus *, CreateStatus, OrtErrorCode, const char *)                                 \
    X(T, 50, OrtStatus *, GetTensorMutableData, OrtValue *, void **)                               \
    X(T, 3, OrtStatus *, CastTypeInfoToTensorInfo, const OrtTypeInfo *,                            \
      const OrtTensorTypeAndShapeInfo **)                                                          \
    X(T, 4, OrtStatus *, GetTensorElementType, const OrtTensorTypeAndShapeInfo *,                  \
      ONNXTensorElementDataType *)                                                                 \
    X(T, 0, OrtStatus *, GetDimensionsCount, const OrtTensorTypeAndShapeInfo *, size_t *)          \
    X(T, 0, OrtStatus *, GetDimensions, const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)      \
    X(T, 27, OrtStatus *, KernelContext_GetInput, const OrtKernelContext *, size_t,                \
      const OrtValue **)                                                                           \
    X(T, 0, OrtStatus *, KernelContext_GetOutput, OrtKernelContext *, size_t, const int64_t *,     \
      size_t, OrtValue **)                                                                         \
    X(T, 1, void, ReleaseStatus, OrtStatus *)                                                      \
    X(T, 144, OrtStatus *, GetSessionConfigEntry, const OrtSessionOptions *, const char *, char *, \
      size_t *)                                                                                    \
    X(T, 7, OrtStatus *, KernelContext_GetLogger, const OrtKernelContext *, const OrtLogger **)    \
    X(T, 0, OrtStatus *, Logger_LogMessage, const OrtLogger *, OrtLoggingLevel, const char *,      \
      const ORTCHAR_T *, int, const char *)                                                        \
    X(T, 0, OrtStatus *, Logger_GetLoggingSeverityLevel, const OrtLogger *, OrtLoggingLevel *)     \
    X(T, 23, OrtStatus *, ReadOpAttr, const OrtOpAttr *, OrtOpAttrType, void *, size_t, size_t *)  \
    X(T, 1, OrtStatus *, KernelContext_ParallelFor, const OrtKernelContext *,                      \
      void (*)(void *, size_t), size_t, size_t, void *)                                            \
    X(T, 14, OrtStatus *, GetValueInfoName, const OrtValueInfo *, const char **)                   \
    X(T, 0, OrtStatus *, GetValueInfoTypeInfo, const OrtValueInfo *, const OrtTypeInfo **)         \
    X(T, 4, void, CreateKeyValuePairs, OrtKeyValuePairs **)                                        \
    X(T, 0, void, AddKeyValuePair, OrtKeyValuePairs *, const char *, const char *)                 \
    X(T, 3, void, ReleaseKeyValuePairs, OrtKeyValuePairs *)                                        \
    X(T, 6, OrtHardwareDeviceType, HardwareDevice_Type, const OrtHardwareDevice *)                 \
    X(T, 9, const OrtEpApi *, GetEpApi, void)                                                      \
    X(T, 5, OrtStatus *, ValueInfo_GetValueProducer, const OrtValueInfo *, const OrtNode **,       \
      size_t *)                                                                                    \
    X(T, 0, OrtStatus *, ValueInfo_GetValueNumConsumers, const OrtValueInfo *, size_t *)           \
    X(T, 0, OrtStatus *, ValueInfo_GetValueConsumers, const OrtValueInfo *, const OrtNode **,      \
      int64_t *, size_t)                                                                           \
    X(T, 0, OrtStatus *, ValueInfo_GetInitializerValue, const OrtValueInfo *, const OrtValue **)   \
    X(T, 3, OrtStatus *, ValueInfo_IsGraphOutput, const OrtValueInfo *, bool *)                    \
    X(T, 0, OrtStatus *, ValueInfo_IsConstantInitializer, const OrtValueInfo *, bool *)            \
    X(T, 0, OrtStatus *, ValueInfo_IsFromOuterScope, const OrtValueInfo *, bool *)                 \
    X(T, 0, OrtStatus *, Graph_GetName, const OrtGraph *, const char **)                           \
    X(T, 10, OrtStatus *, Graph_GetNumNodes, const OrtGraph *, size_t *)                           \
    X(T, 0, OrtStatus *, Graph_GetNodes, const OrtGraph *, const OrtNode **, size_t)               \
    X(T, 0, OrtStatus *, Graph_GetParentNode, const OrtGraph *, const OrtNode **)                  \
    X(T, 1, OrtStatus *, Node_GetId, const OrtNode *, size_t *)                                    \
    X(T, 0, OrtStatus *, Node_GetName, const OrtNode *, const char **)                             \
    X(T, 0, OrtStatus *, Node_GetOperatorType, const OrtNode *, const char **)                     \
    X(T, 0, OrtStatus *, Node_GetDomain, const OrtNode *, const char **)                           \
    X(T, 0, OrtStatus *, Node_GetSinceVersion, const OrtNode *, int *)                             \
    X(T, 0, OrtStatus *, Node_GetNumInputs, const OrtNode *, size_t *)                             \
    X(T, 0, OrtStatus *, Node_GetInputs, const OrtNode *, const OrtValueInfo **, size_t)           \
    X(T, 0, OrtStatus *, Node_GetNumOutputs, const OrtNode *, size_t *)                            \
    X(T, 0, OrtStatus *, Node_GetOutputs, const OrtNode *, const OrtValueInfo **, size_t)          \
    X(T, 2, OrtStatus *, Node_GetNumAttributes, const OrtNode *, size_t *)                         \
    X(T, 0, OrtStatus *, Node_GetAttributes, const OrtNode *, const OrtOpAttr **, size_t)          \
    X(T, 0, OrtStatus *, Node_GetAttributeByName, const OrtNode *, const char *,                   \
      const OrtOpAttr **)                                                                          \
    X(T, 2, OrtStatus *, OpAttr_GetName, const OrtOpAttr *, const char **)                         \
    X(T, 3, OrtStatus *, Node_GetEpName, const OrtNode *, const char **)                           \
    X(T, 9, OrtStatus *, GetTensorData, const OrtValue *, const void **)                           \
    X(T, 11, bool, TensorTypeAndShape_HasShape, const OrtTensorTypeAndShapeInfo *)                 \
    X(T, 23, OrtStatus *, GetTensorElementTypeAndShapeDataReference, const OrtValue *,             \
      ONNXTensorElementDataType *, const int64_t **, size_t *)

#define EP_API_SLOTS(X, T)                                                           \
    X(T, 0, OrtStatus *, CreateEpDevice, OrtEpFactory *, const OrtHardwareDevice *,  \
      const OrtKeyValuePairs *, const OrtKeyValuePairs *, OrtEpDevice **)            \
    X(T, 1, OrtStatus *, EpGraphSupportInfo_AddNodesToFuse, OrtEpGraphSupportInfo *, \
      const OrtNode *const *, size_t, const OrtNodeFusionOptions *)

#define EP_SLOTS(X, T)                                                                      \
    X(T, 0, const char *, GetName, const OrtEp *)                                           \
    X(T, 0, OrtStatus *, GetCapability, OrtEp *, const OrtGraph *, OrtEpGraphSupportInfo *) \
    X(T, 0, OrtStatus *, Compile, OrtEp *, const OrtGraph **, const OrtNode **, size_t,     \
      OrtNodeComputeInfo **, OrtNode **)                                                    \
    X(T, 0, void, ReleaseNodeComputeInfos, OrtEp *, OrtNodeComputeInfo **, size_t)          \
    X(T, 3, OrtStatus *, OnRunStart, OrtEp *, const OrtRunOptions *)

#define FACTORY_SLOTS(X, T)                                                                     \
    X(T, 0, const char *, GetName, const OrtEpFactory *)                                        \
    X(T, 0, const char *, GetVendor, const OrtEpFactory *)                                      \
    X(T, 0, OrtStatus *, GetSupportedDevices, OrtEpFactory *, const OrtHardwareDevice *const *, \
      size_t, OrtEpDevice **, size_t, size_t *)                                                 \
    X(T, 0, OrtStatus *, CreateEp, OrtEpFactory *, const OrtHardwareDevice *const *,            \
      const OrtKeyValuePairs *const *, size_t, const OrtSessionOptions *, const OrtLogger *,    \
      OrtEp **)                                                                                 \
    X(T, 0, void, ReleaseEp, OrtEpFactory *, OrtEp *)                                           \
    X(T, 0, uint32_t, GetVendorId, const OrtEpFactory *)                                        \
    X(T, 0, const char *, GetVersion, const OrtEpFactory *)                                     \
    X(T, 3, OrtStatus *, CreateDataTransfer, OrtEpFactory *, OrtDataTransferImpl **)            \
    X(T, 0, bool, IsStreamAware, const OrtEpFactory *)

#define COMPUTE_SLOTS(X, T)                                                                   \
    X(T, 0, OrtStatus *, CreateState, OrtNodeComputeInfo *, OrtNodeComputeContext *, void **) \
    X(T, 0, OrtStatus *, Compute, OrtNodeComputeInfo *, void *, OrtKernelContext *)           \
    X(T, 0, void, ReleaseState, OrtNodeComputeInfo *, void *)

/* The runtime reads the provider's own tables to their end, which in 1.24 lies so many members on.
 */
enum { EP_TAIL = 6, FACTORY_TAIL = 5 };

#define CONSTANTS(X)                              \
    X(ORT_FAIL, 1)                                \
    X(ORT_INVALID_ARGUMENT, 2)                    \
    X(ORT_EP_FAIL, 11)                            \
    X(ORT_LOGGING_LEVEL_VERBOSE, 0)               \
    X(ORT_LOGGING_LEVEL_INFO, 1)                  \
    X(ORT_LOGGING_LEVEL_WARNING, 2)               \
    X(ORT_OP_ATTR_INT, 1)                         \
    X(ORT_OP_ATTR_INTS, 2)                        \
    X(ORT_OP_ATTR_FLOAT, 3)                       \
    X(ORT_OP_ATTR_STRING, 5)                      \
    X(OrtHardwareDeviceType_CPU, 0)               \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, 0) \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 1)     \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, 9)      \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, 10)  \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, 16)

#define MEMBER(table, skipped, result, name, ...) \
    void *before_##name[skipped];                 \
    result (*name)(__VA_ARGS__);

#define DEFINE_TABLES(prefix)                             \
    struct prefix##OrtApiBase {                           \
        BASE_SLOTS(MEMBER, )                              \
    };                                                    \
    struct prefix##OrtApi {                               \
        API_SLOTS(MEMBER, )                               \
    };                                                    \
    struct prefix##OrtEpApi {                             \
        EP_API_SLOTS(MEMBER, )                            \
    };                                                    \
    struct prefix##OrtEp {                                \
        uint32_t ort_version_supported;                   \
        EP_SLOTS(MEMBER, ) void *tail[EP_TAIL];           \
    };                                                    \
    struct prefix##OrtEpFactory {                         \
        uint32_t ort_version_supported;                   \
        FACTORY_SLOTS(MEMBER, ) void *tail[FACTORY_TAIL]; \
    };                                                    \
    struct prefix##OrtNodeComputeInfo {                   \
        uint32_t ort_version_supported;                   \
        COMPUTE_SLOTS(MEMBER, )                           \
    };                                                    \
    struct prefix##OrtNodeFusionOptions {                 \
        uint32_t ort_version_supported;                   \
        bool drop_constant_initializers;                  \
    };
