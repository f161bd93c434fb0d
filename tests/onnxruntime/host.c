/* host PROVIDER MODEL REPORT: a C program that registers the provider by its path.
 * It runs a model with one constant result, named "out", and prints that. */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi *ort;

static void must(OrtStatus *status) {
    if (!status) return;
    (void)fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

static void add_lowtri(OrtEnv *env, OrtSessionOptions *options, const char *library,
                       const char *report) {
    const OrtEpDevice *const *devices;
    size_t count;
    must(ort->RegisterExecutionProviderLibrary(env, "lowtri", library));
    must(ort->GetEpDevices(env, &devices, &count));
    const char *const option = "report";
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort->EpDevice_EpName(devices[i]), "lowtri") == 0)
            must(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1,
                                                               &option, &report, 1));
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    must(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "host", &env));
    must(ort->CreateSessionOptions(&options));
    /* Or the runtime would work the result out as it loads the model. */
    must(ort->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    add_lowtri(env, options, argv[1], argv[3]);
    must(ort->CreateSession(env, argv[2], options, &session));

    const char *const name = "out";
    OrtValue *out = NULL;
    const void *data;
    size_t bytes;
    must(ort->Run(session, NULL, NULL, NULL, 0, &name, 1, &out));
    must(ort->GetTensorData(out, &data));
    must(ort->GetTensorSizeInBytes(out, &bytes));
    for (size_t i = 0; i < bytes / sizeof(float); i++) printf("%g\n", ((const float *)data)[i]);

    ort->ReleaseValue(out);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    must(ort->UnregisterExecutionProviderLibrary(env, "lowtri"));
    ort->ReleaseEnv(env);
}
