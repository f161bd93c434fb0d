/* json-c values that count their own references, so that a document reads as one expression. */
#pragma once

#include <cmath>
#include <initializer_list>
#include <utility>
#include <vector>

#include "measure/command/library.h"

class Json {
public:
    explicit Json(json_object *owned = nullptr) : value_(owned, json_object_put) {}
    Json(const std::string &text) : Json(text.c_str()) {}
    Json(const char *text) : Json(json_object_new_string(text)) {}
    Json(bool truth) : Json(json_object_new_boolean(truth)) {}
    Json(int count) : Json(json_object_new_int(count)) {}
    Json(int64_t count) : Json(json_object_new_int64(count)) {}
    Json(double number) : Json(std::isfinite(number) ? json_object_new_double(number) : nullptr) {}

    json_object *get() const {
        return value_.get();
    }

private:
    std::shared_ptr<json_object> value_;
};

inline Json object(std::initializer_list<std::pair<const char *, Json>> members) {
    Json made(json_object_new_object());
    for (const auto &[key, value] : members)
        json_object_object_add(made.get(), key, json_object_get(value.get()));
    return made;
}

template <class Item, class Convert>
Json array(const std::vector<Item> &items, Convert convert) {
    Json made(json_object_new_array());
    for (const Item &item : items)
        json_object_array_add(made.get(), json_object_get(Json(convert(item)).get()));
    return made;
}

template <class Item>
Json array(const std::vector<Item> &items) {
    return array(items, [](const Item &item) { return item; });
}

inline std::string to_text(const Json &json, int style = JSON_C_TO_STRING_PLAIN) {
    json_c_set_serialization_double_format("%.6g", JSON_C_OPTION_GLOBAL);
    return json_object_to_json_string_ext(json.get(), style | JSON_C_TO_STRING_NOSLASHESCAPE);
}

/* Throws unless `parent` has such a member. A double may be written as an integer. */
inline json_object *member(json_object *parent, const std::string &key, json_type type) {
    json_object *value = json_object_object_get(parent, key.c_str());
    if (json_object_is_type(value, type) ||
        (type == json_type_double && json_object_is_type(value, json_type_int)))
        return value;
    throw std::runtime_error("\"" + key + "\" is missing, or is no " + json_type_to_name(type));
}

inline std::vector<json_object *> items(json_object *parent, const std::string &key) {
    json_object *list = member(parent, key, json_type_array);
    std::vector<json_object *> found(json_object_array_length(list));
    for (size_t i = 0; i < found.size(); i++) found[i] = json_object_array_get_idx(list, i);
    return found;
}
