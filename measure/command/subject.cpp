#include "measure/command/subject.h"

extern "C" {
#include "dispatch/record/calls_file.h"
}

struct shape ShapeFlags::retyped(struct shape shape) const {
    if (query_type) set_cache_type(&shape, shape.query_type = *query_type);
    if (key_type) set_cache_type(&shape, *key_type);
    shape.precision = precision.value_or(shape.precision);
    must(lowtri_shape_validate, &shape);
    return shape;
}

struct shape without_rules(struct shape shape) {
    shape.window = shape.chunk = shape.top_k = 0;
    shape.causal = shape.has_dense_mask = false;
    return shape;
}

static struct model read_model(const char *path) {
    json_object *root = nullptr;
    if (lowtri_error cause{}; lowtri_json_read(path, MAX_CONFIG_BYTES, &root, &cause))
        throw std::runtime_error(
            cause.message +
            std::string("; --model takes a config.json or its folder, not weights"));
    const std::unique_ptr<json_object, decltype(&json_object_put)> owner(root, json_object_put);
    struct model model {};
    must(lowtri_model_read, root, &model);
    return model;
}

static std::shared_ptr<recording> read_calls(const char *path) {
    auto calls = std::make_shared<recording>();
    if (lowtri_error cause{}; lowtri_read_calls(path, &calls->summary, &cause))
        throw std::runtime_error(cause.message +
                                 std::string("; --calls takes a file that LOWTRI_RECORD wrote"));
    must(lowtri_shape_recording, calls.get());
    return calls;
}

Subject::Subject(const ShapeFlags &flags) : flags_(flags) {
    if (!flags.calls.empty()) {
        calls_ = read_named(flags.calls, nullptr, read_calls);
        for (int i = 0; i < calls_->summary.count; i++)
            calls_->shapes[i] = flags.retyped(calls_->shapes[i]);
    } else if (!flags.model.empty()) {
        model_ = read_named(flags.model, "config.json", read_model);
    } else {
        layer_group &only = model_.groups[model_.group_count++];
        only.count = 1;
        only.layer.heads = flags.heads;
        only.layer.kv_heads = flags.kv_heads;
        only.layer.width = flags.width;
        only.layer.value_width = flags.value_width;
    }
}

std::vector<Layers> Subject::layers(Stage stage, int64_t queries, int64_t keys) const {
    queries = std::min(queries, keys);
    std::vector<Layers> found;
    if (auto shape = calls_ ? costliest(stage, queries, keys) : std::nullopt) {
        shape->queries = queries;
        shape->keys = keys;
        found.push_back({*shape, 1});
    }
    for (int i = 0; i < model_.group_count; i++) {
        const layer_group &group = model_.groups[i];
        if (!lowtri_layer_runs(&model_, &group.layer, stage == PROMPT)) continue;
        struct shape shape = lowtri_layer_shape(&model_, &group.layer, queries, keys);
        shape.batch *= flags_.batch;
        found.push_back({flags_.retyped(shape), group.count});
    }
    return found;
}

std::optional<struct shape> Subject::costliest(Stage stage, int64_t queries, int64_t keys) const {
    if (calls_) {
        for (int i = 0; i < calls_->summary.count; i++) {
            if (is_recorded_step(&calls_->summary.tallies[i]) != (stage == STEP)) continue;
            struct shape shape = calls_->shapes[i];
            if (stage == STEP) shape.queries = std::min<int64_t>(shape.queries, MAX_STEP_QUERIES);
            return shape;
        }
        return {};
    }
    const std::vector<Layers> all = layers(stage, queries, keys);
    const auto cost = [](const Layers &each) {
        return each.count * lowtri_shape_flops(&each.shape);
    };
    const auto is_cheaper = [&](const Layers &a, const Layers &b) { return cost(a) < cost(b); };
    if (all.empty()) return {};
    return std::max_element(all.begin(), all.end(), is_cheaper)->shape;
}

struct shape Subject::bare_shape() const {
    constexpr int64_t LONG = 4096;
    const std::optional<struct shape> of_prompt = costliest(PROMPT, LONG, LONG);
    struct shape shape = of_prompt ? *of_prompt : costliest(STEP, 1, LONG).value();
    if (!calls_) shape.batch = flags_.batch;
    shape.queries = shape.keys = 0;
    return without_rules(shape);
}

int Subject::threads(int given) const {
    if (given || !calls_) return given;
    const int recorded = calls_->summary.tallies[0].kind.threads;
    topology machine{};
    const bool fits =
        !lowtri_topology_detect(&machine, nullptr) && recorded <= machine.usable.cpu_count;
    lowtri_topology_free(&machine);
    return fits ? recorded : 0;
}

int64_t Subject::clipped(int64_t length) const {
    int64_t most = model_.max_tokens;
    for (int i = 0; calls_ && i < calls_->summary.count; i++)
        most = std::max(most, calls_->shapes[i].keys);
    return most ? std::min(length, most) : length;
}

int Subject::calls_within(double share) const {
    int count = 0;
    for (double sum = 0;
         calls_ && count < calls_->summary.count && sum < share * calls_->inference_seconds;)
        sum += seconds_of(&calls_->summary.tallies[count++]);
    return count;
}
