#include "job/shape/aspect.hpp"

#include <algorithm>
#include <string>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/table.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "job/shape/aspect_rows.hpp"
#include "job/traits.hpp"

namespace trainplan::shape {
namespace {

/// Null if the release has no flag for the attribute.
const FlagSpec* spec_for(const Stack& stack, Flag flag) {
  const std::span<const FlagSpec> specs = all_flag_specs();
  const auto found = std::ranges::find_if(
    specs, [&](const FlagSpec& spec) { return spec.flag == flag && stack.is(spec.stacks); });
  return found == specs.end() ? nullptr : &*found;
}

bool takes_edit(const Stack& stack, const Edit& edit) {
  const FlagSpec* spec = spec_for(stack, edit.flag);
  return spec != nullptr &&
         (spec->choices.empty() || edit.value.is_none() || is_one_of(edit.value.to_string(), spec->choices));
}

/// The numbers of all layers in order, as the stack has them when it picks their kinds.
std::vector<Int> numbers_as_built(Reader& c, Numbering numbering) {
  std::vector<Int> numbers;
  for (Int layer = 0; layer < std::min(c[flag::num_layers], Int(limits::k_layers)); ++layer) {
    numbers.push_back(layer);
  }
  // The layout is no cause of a difference unless its stages are uneven, so its flags are not shown.
  Reader layout = c;
  if (traits(c).numbers_layers_evenly &&
      (has_layer_list(layout) || (numbering == Numbering::builder && has_uneven_ends(layout)))) {
    for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
      for (Int offset = 0; offset < chunk.layers.count && chunk.layers.first + offset < numbers.size(); ++offset) {
        numbers[static_cast<std::size_t>((chunk.layers.first + offset).value())] = chunk.layers.even_first + offset;
      }
    });
  }
  return numbers;
}

}  // namespace

std::span<const Aspect> all_aspects() {
  static const std::vector<Aspect> aspects = [] {
    std::vector<Aspect> rows;
    for (const auto part : {layer_aspects(), attention_aspects(), position_aspects(), expert_aspects()}) {
      rows.insert(rows.end(), part.begin(), part.end());
    }
    return rows;
  }();
  return aspects;
}

const Aspect& aspect_of(Field field) {
  return all_aspects()[static_cast<std::size_t>(field)];
}

Ways ways_to_write(const Aspect& aspect, const Target& target, const Shape& model) {
  Ways ways = aspect.write(target, model, model.value(aspect.field));
  const auto is_refused = [&](const Edit& edit) { return !takes_edit(target.stack, edit); };
  for (std::vector<Edit>& way : ways) {
    std::erase_if(way, [&](const Edit& edit) { return edit.value.is_none() && is_refused(edit); });
  }
  std::erase_if(ways, [&](const std::vector<Edit>& way) { return std::ranges::any_of(way, is_refused); });
  return ways;
}

StackSet stacks_that_write(const Aspect& aspect, const Shape& model) {
  StackSet stacks = 0;
  for (const Stack& stack : all_stacks()) {
    const bool has_whole = !aspect.part_of || !ways_to_write(aspect_of(*aspect.part_of), {stack}, model).empty();
    stacks |= has_whole && !ways_to_write(aspect, {stack}, model).empty() ? stack.bit : 0;
  }
  return stacks;
}

void merge_edits(std::vector<Edit>& edits, std::span<const Edit> later) {
  for (const Edit& edit : later) {
    if (const auto earlier = std::ranges::find(edits, edit.flag, &Edit::flag); earlier != edits.end()) {
      *earlier = edit;
    } else {
      edits.push_back(edit);
    }
  }
}

void expect_known_layers(Reader& c) {
  if (!architecture::is_known_model(c)) {
    throw Undecided{"layers that trainplan knows, and not those of this --spec or entry script"};
  }
}

Edit family_spec(const Target& target, const Shape& model) {
  const std::string_view name = !traits_of(target.stack).has_model_family_specs ? ""
                                : model.has(Field::latent_attention)            ? "deepseek"
                                : model.has(Field::attention_gate)              ? "qwen3_next"
                                : model.has(Field::output_norms)                ? "gemma2"
                                : model.has(Field::shared_gate)                 ? "qwen2_moe"
                                : model.has(Field::qk_norm)                     ? "qwen3"
                                                                                : "";
  return {flag::spec, name.empty()
                        ? Value()
                        : Value::List{fmt::format("mindspeed_llm.tasks.models.spec.{}_spec", name), "layer_spec"}};
}

Value real_layers_with(Reader& c, bool (*passes)(Reader& c, Int number), Numbering numbering) {
  const std::vector<Int> noops = noop_layers(c);
  Value::List layers;
  std::int64_t real = 0;
  for (const Int number : numbers_as_built(c, numbering)) {
    if (!std::ranges::binary_search(noops, number)) {
      if (passes(c, number)) {
        layers.emplace_back(real);
      }
      ++real;
    }
  }
  return layers;
}

std::vector<bool> layer_marks(const Target& target, const Shape& model, const Value& listed, bool for_noop) {
  std::vector<bool> marks;
  auto next = listed.list().begin();
  const Int slots = model.value(Field::layers).integer() + Int(target.noop_layers.size());
  for (std::int64_t real = 0; marks.size() < slots;) {
    if (std::ranges::binary_search(target.noop_layers, Int(marks.size()))) {
      marks.push_back(for_noop);
    } else {
      marks.push_back(next != listed.list().end() && next->integer() == real);
      next += marks.back() ? 1 : 0;
      ++real;
    }
  }
  return marks;
}

std::optional<Int> period_of_gaps(const std::vector<bool>& marks) {
  const auto period = static_cast<std::size_t>(std::find(marks.begin(), marks.end(), false) - marks.begin()) + 1;
  for (std::size_t index = 0; index < marks.size(); ++index) {
    if (marks[index] != ((index + 1) % period != 0)) {
      return std::nullopt;
    }
  }
  return period;
}

Value as_pattern(const std::vector<bool>& marks) {
  Value::List pattern;
  for (const bool mark : marks) {
    pattern.emplace_back(mark ? 1 : 0);
  }
  return pattern;
}

}  // namespace trainplan::shape
