/* The plug-in's two entry points. It has one device, the CPU, and uses the runtime's memory. */
#include "provider.h"

const OrtApi *ort;

/* A session's own logger may end before its providers. */
static const OrtLogger *default_logger;

static const char *get_name(const OrtEpFactory *factory) {
    (void)factory;
    return PROVIDER_NAME;
}

static const char *get_version(const OrtEpFactory *factory) {
    (void)factory;
    return LOWTRI_VERSION;
}

static uint32_t get_vendor_id(const OrtEpFactory *factory) {
    (void)factory;
    return 0;
}

static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t hardware_count, OrtEpDevice **devices, size_t room,
                              size_t *count) {
    *count = 0;
    for (size_t i = 0; i < hardware_count && room > 0; i++) {
        if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
        /* It keeps no weights. Unless it says so, ep.enable_weightless_mode fails the session. */
        OrtKeyValuePairs *metadata;
        ort->CreateKeyValuePairs(&metadata);
        ort->AddKeyValuePair(metadata, "weightless_support", "all");
        ort->AddKeyValuePair(metadata, "weightless_supported_modes", "all_or_external_only");
        OrtStatus *status =
            ort->GetEpApi()->CreateEpDevice(factory, hardware[i], metadata, NULL, devices);
        ort->ReleaseKeyValuePairs(metadata);
        *count = !status;
        return status;
    }
    return NULL;
}

static OrtStatus *create_ep(OrtEpFactory *factory, const OrtHardwareDevice *const *devices,
                            const OrtKeyValuePairs *const *metadata, size_t count,
                            const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **ep) {
    (void)factory, (void)devices, (void)metadata, (void)count;
    return create_provider(options, logger, ep);
}

static void release_ep(OrtEpFactory *factory, OrtEp *ep) {
    (void)factory;
    release_provider(ep, default_logger);
}

static OrtStatus *create_no_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
    (void)factory;
    *transfer = NULL;
    return NULL;
}

static bool is_stream_aware(const OrtEpFactory *factory) {
    (void)factory;
    return false;
}

static OrtEpFactory the_factory = {
    .ort_version_supported = RUNTIME_API_VERSION,
    .GetName = get_name,
    .GetVendor = get_name,
    .GetVendorId = get_vendor_id,
    .GetVersion = get_version,
    .GetSupportedDevices = get_devices,
    .CreateEp = create_ep,
    .ReleaseEp = release_ep,
    .CreateDataTransfer = create_no_transfer,
    .IsStreamAware = is_stream_aware,
};

EXPORTED OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                      const OrtLogger *logger, OrtEpFactory **factories,
                                      size_t room, size_t *count) {
    (void)registered_name;
    const OrtApi *api = base->GetApi(RUNTIME_API_VERSION);
    if (!api)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "lowtri needs ONNX Runtime 1.24 or newer");
    ort = api;
    default_logger = logger;
    *count = room > 0;
    if (room > 0) factories[0] = &the_factory;
    return NULL;
}

EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    (void)factory;
    return NULL;
}
