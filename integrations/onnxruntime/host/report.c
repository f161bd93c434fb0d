#include "host/report.h"

#include <json.h>
#include <stdio.h>
#include <stdlib.h>

enum { REPORT_VERSION = 1 };

/* Where the runtime puts the provider's option "report". */
static const char path_setting[] = "ep.lowtri.report";

#define NONE_TAKEN "lowtri: no attention was taken, so this session is no faster: "
#define EXPORT_AGAIN                                                                               \
    "Export the model with attention in a form that docs/reference/onnxruntime.md lists, such as " \
    "plain float32 operators, or leave lowtri out of this session"

static _Thread_local void (*listener)(const char *json);

/* For lowtri.onnxruntime. Until it is given NULL, the function gets each new state of the report of
 * any session that this thread makes. */
EXPORTED void lowtri_onnxruntime_listen(void (*function)(const char *json)) {
    listener = function;
}

OrtStatus *open_report(struct report *report, const OrtSessionOptions *options,
                       const OrtLogger *logger) {
    *report = (struct report){
        .logger = logger,
        .verdicts = json_object_new_object(),
        .warning = NONE_TAKEN "the model has no Softmax or attention node. " EXPORT_AGAIN,
        .is_quiet = is_switched_on(options, "ep.lowtri.quiet"),
    };
    if (!report->verdicts) return out_of_memory();
    size_t bytes = 0;
    if (succeeded(ort->GetSessionConfigEntry(options, path_setting, NULL, &bytes))) {
        report->path = malloc(bytes);
        if (!report->path) return out_of_memory();
        OrtStatus *status = ort->GetSessionConfigEntry(options, path_setting, report->path, &bytes);
        if (status) return status;
    }
    return save_report(report);
}

void close_report(struct report *report) {
    free(report->path);
    json_object_put(report->verdicts);
}

/* A node without a name goes by that of its first output. */
static const char *label_of(node_ref node) {
    return *node_name(node) ? node_name(node) : value_name(output_of(node, 0));
}

static json_object *describe(node_ref anchor, const struct claim *claim) {
    json_object *verdict = json_object_new_object(), *fused = json_object_new_array();
    if (!verdict || !fused) {
        json_object_put(verdict);
        json_object_put(fused);
        return NULL;
    }
    for (int i = 0; !claim->is_declined && i < claim->node_count; i++)
        json_object_array_add(fused, json_object_new_string(label_of(claim->nodes[i])));
    json_object_object_add(verdict, "node", json_object_new_string(label_of(anchor)));
    json_object_object_add(verdict, "operator", json_object_new_string(operator_name(anchor)));
    json_object_object_add(verdict, "taken", json_object_new_boolean(!claim->is_declined));
    json_object_object_add(verdict, "reason", json_object_new_string(claim->reason));
    json_object_object_add(verdict, "fused", fused);
    return verdict;
}

/* The first reason stands for all, since a model's layers are alike. */
static void update_warning(struct report *report, node_ref anchor, const struct claim *claim) {
    if (!claim->is_declined)
        report->warning[0] = '\0';
    else if (!report->has_verdict)
        (void)snprintf(report->warning, sizeof report->warning,
                       NONE_TAKEN "%s '%.200s' is left because %s. %s", operator_name(anchor),
                       label_of(anchor), claim->reason, claim->cure ? claim->cure : EXPORT_AGAIN);
    report->has_verdict = true;
}

void warn_if_none_taken(struct report *report) {
    if (*report->warning && !atomic_exchange(&report->is_quiet, true))
        LOG(report->logger, WARNING, report->warning);
}

void record_verdict(struct report *report, const OrtGraph *graph, node_ref anchor,
                    const struct claim *claim) {
    char text[1024];
    (void)snprintf(text, sizeof text, "lowtri %s %s '%s'%s%s",
                   claim->is_declined ? "leaves" : "takes", operator_name(anchor), label_of(anchor),
                   claim->is_declined ? ": " : "", claim->reason);
    LOG(report->logger, INFO, text);
    update_warning(report, anchor, claim);

    /* Each subgraph numbers its nodes from zero. */
    const char *graph_name;
    node_ref parent;
    if (!succeeded(ort->Graph_GetName(graph, &graph_name))) graph_name = "";
    if (!succeeded(ort->Graph_GetParentNode(graph, &parent))) parent = NULL;
    (void)snprintf(text, sizeof text, "%zu %zu %s %s", node_id(anchor), node_id(parent), graph_name,
                   node_name(anchor));
    json_object *verdict = describe(anchor, claim);
    if (verdict && json_object_object_add(report->verdicts, text, verdict) != 0)
        json_object_put(verdict);
}

OrtStatus *save_report(const struct report *report) {
    if (!report->path && !listener) return NULL;
    json_object *file = json_object_new_object(), *nodes = json_object_new_array();
    if (!file || !nodes) {
        json_object_put(file);
        json_object_put(nodes);
        return out_of_memory();
    }
    json_object_iter each;
    json_object_object_foreachC(report->verdicts, each)
        json_object_array_add(nodes, json_object_get(each.val));
    json_object_object_add(file, "version", json_object_new_int(REPORT_VERSION));
    json_object_object_add(file, "nodes", nodes);
    if (*report->warning)
        json_object_object_add(file, "warning", json_object_new_string(report->warning));
    const int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = listener ? json_object_to_json_string(file) : NULL;
    if (text) listener(text);
    const bool is_saved = !report->path || json_object_to_file_ext(report->path, file, style) == 0;
    json_object_put(file);
    if (is_saved) return NULL;
    char message[512];
    (void)snprintf(message, sizeof message, "lowtri: cannot write the report to %s", report->path);
    return ort->CreateStatus(ORT_INVALID_ARGUMENT, message);
}
