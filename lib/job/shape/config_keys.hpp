#pragma once

#include "input/document/yaml.hpp"
#include "job/shape/family.hpp"
#include "job/shape/shape.hpp"

namespace trainplan::shape {

/// What the keys of `model` mean, which is `root` or its `text_config`. Without a family only keys that are there
/// count. What follows from the family points at `type_place`. Throws Error for a value that makes no sense in it.
Shape shape_from_keys(const document::Node& model, const document::Node& root, const Family* family,
                      Location type_place);

}  // namespace trainplan::shape
