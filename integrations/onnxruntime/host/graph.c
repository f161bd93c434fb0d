#include "host/graph.h"

#include <string.h>

/* ---- Nodes ---- */

const char *node_name(node_ref node) {
    const char *name;
    return node && succeeded(ort->Node_GetName(node, &name)) ? name : "";
}

const char *operator_name(node_ref node) {
    const char *name;
    return node && succeeded(ort->Node_GetOperatorType(node, &name)) ? name : "";
}

size_t node_id(node_ref node) {
    size_t id;
    return node && succeeded(ort->Node_GetId(node, &id)) ? id : SIZE_MAX;
}

int operator_version(node_ref node) {
    int version;
    return node && succeeded(ort->Node_GetSinceVersion(node, &version)) ? version : UNKNOWN;
}

bool is_operator_of(node_ref node, const char *domain, const char *name) {
    const char *own;
    return strcmp(operator_name(node), name) == 0 && succeeded(ort->Node_GetDomain(node, &own)) &&
           strcmp(own, domain) == 0;
}

bool is_operator(node_ref node, const char *name) {
    return is_operator_of(node, "", name);
}

bool has_provider(node_ref node) {
    const char *name;
    return !node || !succeeded(ort->Node_GetEpName(node, &name)) || (name && *name);
}

int input_count(node_ref node) {
    size_t count;
    return node && succeeded(ort->Node_GetNumInputs(node, &count)) ? (int)count : 0;
}

int output_count(node_ref node) {
    size_t count;
    return node && succeeded(ort->Node_GetNumOutputs(node, &count)) ? (int)count : 0;
}

value_ref input_of(node_ref node, int index) {
    value_ref values[MAX_PORTS];
    const int count = input_count(node);
    if (index >= count || count > MAX_PORTS) return NULL;
    return succeeded(ort->Node_GetInputs(node, values, count)) ? values[index] : NULL;
}

value_ref output_of(node_ref node, int index) {
    value_ref values[MAX_PORTS];
    const int count = output_count(node);
    if (index >= count || count > MAX_PORTS) return NULL;
    return succeeded(ort->Node_GetOutputs(node, values, count)) ? values[index] : NULL;
}

/* ---- Attributes ---- */

static const OrtOpAttr *attribute_of(node_ref node, const char *name) {
    const OrtOpAttr *attribute;
    return node && succeeded(ort->Node_GetAttributeByName(node, name, &attribute)) ? attribute
                                                                                   : NULL;
}

/* Returns the bytes read. */
static size_t read_attribute(node_ref node, const char *name, OrtOpAttrType type, void *data,
                             size_t room) {
    const OrtOpAttr *attribute = attribute_of(node, name);
    size_t bytes;
    return attribute && succeeded(ort->ReadOpAttr(attribute, type, data, room, &bytes)) ? bytes : 0;
}

bool has_attribute(node_ref node, const char *name) {
    return attribute_of(node, name) != NULL;
}

int64_t int_attribute(node_ref node, const char *name, int64_t otherwise) {
    int64_t value;
    return read_attribute(node, name, ORT_OP_ATTR_INT, &value, sizeof value) ? value : otherwise;
}

float float_attribute(node_ref node, const char *name, float otherwise) {
    float value;
    return read_attribute(node, name, ORT_OP_ATTR_FLOAT, &value, sizeof value) ? value : otherwise;
}

bool string_attribute_is(node_ref node, const char *name, const char *value) {
    char text[64] = "";
    read_attribute(node, name, ORT_OP_ATTR_STRING, text, sizeof text - 1);
    return strcmp(text, value) == 0;
}

int ints_attribute(node_ref node, const char *name, int64_t values[MAX_RANK]) {
    size_t bytes = read_attribute(node, name, ORT_OP_ATTR_INTS, values, MAX_RANK * sizeof *values);
    return bytes ? (int)(bytes / sizeof *values) : UNKNOWN;
}

const char *other_attribute(node_ref node, const char *const *known) {
    const OrtOpAttr *attributes[MAX_PORTS];
    size_t count;
    if (!succeeded(ort->Node_GetNumAttributes(node, &count)) || count > MAX_PORTS ||
        (count && !succeeded(ort->Node_GetAttributes(node, attributes, count))))
        return "?";
    for (size_t i = 0; i < count; i++) {
        const char *name, *const *candidate = known;
        if (!succeeded(ort->OpAttr_GetName(attributes[i], &name))) return "?";
        while (*candidate && strcmp(*candidate, name) != 0) candidate++;
        if (!*candidate) return name;
    }
    return NULL;
}

/* ---- Values ---- */

const char *value_name(value_ref value) {
    const char *name;
    return value && succeeded(ort->GetValueInfoName(value, &name)) ? name : "";
}

static bool is_local(value_ref value) {
    bool is_outer;
    return value && succeeded(ort->ValueInfo_IsFromOuterScope(value, &is_outer)) && !is_outer;
}

node_ref producer_of(value_ref value) {
    node_ref node;
    return is_local(value) && succeeded(ort->ValueInfo_GetValueProducer(value, &node, NULL)) ? node
                                                                                             : NULL;
}

int reader_count(value_ref value) {
    bool is_output;
    size_t count;
    if (!is_local(value) || !succeeded(ort->ValueInfo_IsGraphOutput(value, &is_output)) ||
        is_output)
        return UNKNOWN;
    return succeeded(ort->ValueInfo_GetValueNumConsumers(value, &count)) ? (int)count : UNKNOWN;
}

node_ref reader_of(value_ref value, int index) {
    node_ref nodes[MAX_PORTS];
    int64_t ports[MAX_PORTS];
    const int count = reader_count(value);
    if (index >= count || count > MAX_PORTS) return NULL;
    return succeeded(ort->ValueInfo_GetValueConsumers(value, nodes, ports, count)) ? nodes[index]
                                                                                   : NULL;
}

static const OrtTensorTypeAndShapeInfo *tensor_info(value_ref value) {
    const OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    if (!value || !succeeded(ort->GetValueInfoTypeInfo(value, &type)) || !type) return NULL;
    return succeeded(ort->CastTypeInfoToTensorInfo(type, &info)) ? info : NULL;
}

ONNXTensorElementDataType element_type(value_ref value) {
    const OrtTensorTypeAndShapeInfo *info = tensor_info(value);
    ONNXTensorElementDataType type;
    if (info && succeeded(ort->GetTensorElementType(info, &type))) return type;
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

int declared_rank(value_ref value) {
    const OrtTensorTypeAndShapeInfo *info = tensor_info(value);
    size_t rank;
    if (!info || !ort->TensorTypeAndShape_HasShape(info)) return UNKNOWN;
    return succeeded(ort->GetDimensionsCount(info, &rank)) ? (int)rank : UNKNOWN;
}

int64_t declared_extent(value_ref value, int axis) {
    const int rank = declared_rank(value);
    int64_t shape[MAX_RANK];
    if (rank > MAX_RANK || axis >= rank || axis < -rank) return UNKNOWN;
    if (!succeeded(ort->GetDimensions(tensor_info(value), shape, rank))) return UNKNOWN;
    return shape[axis < 0 ? axis + rank : axis];
}

bool is_constant(value_ref value) {
    bool constant;
    return value && succeeded(ort->ValueInfo_IsConstantInitializer(value, &constant)) && constant;
}

bool is_scalar(value_ref value) {
    const int rank = declared_rank(value);
    return element_type(value) == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT &&
           (rank == 0 || (rank == 1 && declared_extent(value, 0) == 1));
}

bool read_constant_scalar(value_ref value, float *number) {
    const OrtValue *tensor;
    const void *data;
    if (!is_scalar(value) || !is_constant(value) ||
        !succeeded(ort->ValueInfo_GetInitializerValue(value, &tensor)) || !tensor ||
        !succeeded(ort->GetTensorData(tensor, &data)))
        return false;
    memcpy(number, data, sizeof *number);
    return true;
}
