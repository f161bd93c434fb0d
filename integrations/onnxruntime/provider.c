/* The runtime offers a graph, fuses each group of nodes that is claimed, and has them compiled
 * before it offers the next. It cannot take a node back later, so whatever is claimed must run on
 * every shape that the graph allows. */
#include "provider.h"

#include <stdlib.h>

#include "host/report.h"
#include "host/run.h"
#include "host/warnings.h"
#include "nodes/forms.h"
#include "spelled/pattern.h"

static const struct form *const forms[] = {&spelled_form,     &standard_form,   &multi_head_form,
                                           &group_query_form, &projecting_form, NULL};

/* The runtime counts a fused node as compiled. Under the first of these it would have to save one,
 * in a model that only lowtri could open, and under the second it refuses them. */
static const char *const options_against_fusing[] = {"ep.context_enable",
                                                     "session.disable_model_compile", NULL};

struct provider {
    OrtEp callbacks; /* first, since they are called with its address */
    lowtri_context *context;
    struct report report;
    const char *option_against_fusing; /* or NULL */
    struct claim *pending;             /* of the graph that was offered last */
};

static void drop_pending(struct provider *provider) {
    while (provider->pending) {
        struct claim *earlier = provider->pending->earlier;
        free_claim(provider->pending);
        provider->pending = earlier;
    }
}

/* The caller frees the list, even on failure. */
static OrtStatus *list_nodes(const OrtGraph *graph, node_ref **nodes, size_t *count) {
    *nodes = NULL;
    OrtStatus *status = ort->Graph_GetNumNodes(graph, count);
    if (status || *count == 0) return status;
    *nodes = calloc(*count, sizeof(node_ref));
    return *nodes ? ort->Graph_GetNodes(graph, *nodes, *count) : out_of_memory();
}

/* ---- Claiming ---- */

static bool session_allows(const struct provider *provider, struct claim *claim, node_ref node) {
    if (has_provider(node)) {
        claim->cure = "List lowtri before that provider";
        return decline(claim, "an earlier provider has taken it");
    }
    if (!provider->option_against_fusing) return true;
    claim->cure = "Run the model in a session without that option";
    return decline(claim, "the session sets %s", provider->option_against_fusing);
}

static OrtStatus *consider(struct provider *provider, const OrtGraph *graph, node_ref node,
                           OrtEpGraphSupportInfo *support) {
    const struct form *form = NULL;
    for (int i = 0; forms[i]; i++)
        if (is_operator_of(node, forms[i]->domain, forms[i]->anchor)) form = forms[i];
    if (!form) return NULL;

    struct claim *claim = new_claim(form, provider->pending);
    if (!claim) return out_of_memory();
    if (session_allows(provider, claim, node) && claim_node(claim, node))
        form->match(claim, node, claim->settings);
    record_verdict(&provider->report, graph, node, claim);
    if (claim->is_declined) {
        free_claim(claim);
        return NULL;
    }
    provider->pending = claim;
    const OrtNodeFusionOptions options = {.ort_version_supported = RUNTIME_API_VERSION};
    return ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, claim->nodes,
                                                              claim->node_count, &options);
}

static OrtStatus *get_capability(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
    struct provider *provider = (struct provider *)ep;
    drop_pending(provider);
    node_ref *nodes;
    size_t count;
    OrtStatus *status = list_nodes(graph, &nodes, &count);
    for (size_t i = 0; !status && nodes && i < count; i++)
        status = consider(provider, graph, nodes[i], support);
    free(nodes);
    return status ? status : save_report(&provider->report);
}

/* ---- Compiling ---- */

/* A run changes nothing in its claim, so there is no state, and runs may overlap. */
static OrtStatus *create_state(OrtNodeComputeInfo *callbacks, OrtNodeComputeContext *context,
                               void **state) {
    (void)context;
    *state = callbacks;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *callbacks, void *state) {
    (void)callbacks, (void)state;
}

static OrtStatus *compute(OrtNodeComputeInfo *callbacks, void *state, OrtKernelContext *kernel) {
    (void)state;
    return run_claim((const struct claim *)callbacks, kernel);
}

static struct claim *take_pending(struct provider *provider, const node_ref *nodes, size_t count) {
    for (struct claim **link = &provider->pending; nodes && *link; link = &(*link)->earlier) {
        struct claim *claim = *link;
        if ((size_t)claim->node_count != count || !holds_node(claim, node_id(nodes[0]))) continue;
        *link = claim->earlier;
        claim->earlier = NULL;
        return claim;
    }
    return NULL;
}

static OrtStatus *compile_one(struct provider *provider, const OrtGraph *group, node_ref fused,
                              OrtNodeComputeInfo **compiled) {
    node_ref *nodes;
    size_t count;
    OrtStatus *status = list_nodes(group, &nodes, &count);
    struct claim *claim = status ? NULL : take_pending(provider, nodes, count);
    free(nodes);
    if (status) return status;
    if (!claim) return ort->CreateStatus(ORT_EP_FAIL, "lowtri: these nodes were not claimed");
    claim->context = provider->context;
    const char *recording = getenv("LOWTRI_RECORD");
    claim->is_recorded = recording && *recording;
    claim->callbacks = (OrtNodeComputeInfo){
        .ort_version_supported = RUNTIME_API_VERSION,
        .CreateState = create_state,
        .Compute = compute,
        .ReleaseState = release_state,
    };
    *compiled = &claim->callbacks;
    return bind_ports(claim, fused);
}

static void release_compiled(OrtEp *ep, OrtNodeComputeInfo **compiled, size_t count) {
    (void)ep;
    for (size_t i = 0; i < count; i++) {
        free_claim((struct claim *)compiled[i]);
        compiled[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *ep, const OrtGraph **groups, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **compiled, OrtNode **saved) {
    (void)saved;
    for (size_t i = 0; i < count; i++) {
        compiled[i] = NULL;
        OrtStatus *status = compile_one((struct provider *)ep, groups[i], fused[i], &compiled[i]);
        if (!status) continue;
        release_compiled(ep, compiled, i + 1);
        return status;
    }
    return NULL;
}

/* ---- The provider's life ---- */

static const char *get_name(const OrtEp *ep) {
    (void)ep;
    return PROVIDER_NAME;
}

static OrtStatus *start_run(OrtEp *ep, const OrtRunOptions *options) {
    (void)options;
    warn_if_none_taken(&((struct provider *)ep)->report);
    return NULL;
}

OrtStatus *create_provider(const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **ep) {
    struct provider *provider = calloc(1, sizeof *provider);
    if (!provider) return out_of_memory();
    provider->callbacks = (OrtEp){
        .ort_version_supported = RUNTIME_API_VERSION,
        .GetName = get_name,
        .GetCapability = get_capability,
        .Compile = compile,
        .ReleaseNodeComputeInfos = release_compiled,
        .OnRunStart = start_run,
    };
    for (const char *const *option = options_against_fusing; *option; option++)
        if (is_switched_on(options, *option)) provider->option_against_fusing = *option;
    lowtri_error error;
    OrtStatus *status = lowtri_context_create(NULL, &provider->context, &error)
                            ? ort->CreateStatus(ORT_EP_FAIL, error.message)
                            : open_report(&provider->report, options, logger);
    if (status)
        release_provider(&provider->callbacks, logger);
    else
        warn_of_rejected_profile(provider->context, logger);
    *ep = status ? NULL : &provider->callbacks;
    return status;
}

void release_provider(OrtEp *ep, const OrtLogger *logger) {
    struct provider *provider = (struct provider *)ep;
    if (!provider) return;
    drop_pending(provider);
    close_report(&provider->report);
    if (provider->context) save_recording(provider->context, logger);
    lowtri_context_destroy(provider->context);
    free(provider);
}
