#include "job/shape/comparison.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "engine/resolution.hpp"
#include "job/placement.hpp"

namespace trainplan::shape {
namespace {

constexpr std::size_t k_most_runs_shown = 4;

std::optional<double> number_in(const Value& value) {
  return value.type() == Value::Type::integer ? std::optional(Int(value.integer()).real())
         : value.type() == Value::Type::real  ? std::optional(value.real())
                                              : std::nullopt;
}

/// Scripts write the epsilon of a config.json that went through 32 bits as it was meant.
bool are_alike(const Value& own, const Value& wanted) {
  const std::optional<double> a = number_in(own);
  const std::optional<double> b = number_in(wanted);
  const bool is_rounded = own.type() == Value::Type::real && a && b;
  return is_rounded ? std::abs(*a - *b) <= 1e-6 * std::abs(*b) : a && b ? *a == *b : own == wanted;
}

Value layers_before(const Value& layers, std::int64_t end) {
  Value::List kept = layers.list();
  std::erase_if(kept, [&](const Value& layer) { return layer.integer() >= end; });
  return kept;
}

std::string shown_layers(const Value::List& layers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1].integer() == layers[last].integer() + 1) {
      ++last;
    }
    runs.push_back(layers[first].to_string() + (last > first ? "-" + layers[last].to_string() : ""));
  }
  if (runs.size() > k_most_runs_shown) {
    runs.resize(k_most_runs_shown);
    runs.emplace_back("...");
  }
  return runs.empty() ? "empty" : "[" + join(runs, ", ") + "]";
}

}  // namespace

Comparison::Comparison(const Resolution& job, const Shape& model) : m_job(job), m_model(model) {}

const Fact& Comparison::own(Field field) {
  Fact& fact = m_own[field];
  if (fact.value.is_none() && fact.flags.empty()) {
    Reader c(m_job);
    try {
      fact.value = aspect_of(field).read(c);
    } catch (const Undecided& doubt) {
      fact.value = Value::unknown();
      m_doubt = m_doubt.value_or(doubt);
    }
    fact.flags = c.reads();
  }
  return fact;
}

Comparison::Verdict Comparison::verdict(Field field) {
  Verdict& known = m_verdicts.at(static_cast<std::size_t>(field));
  if (known == Verdict::open) {
    known = judge(aspect_of(field));
  }
  return known;
}

bool Comparison::differs(Field field) {
  return verdict(field) == Verdict::different;
}

Comparison::Verdict Comparison::judge(const Aspect& aspect) {
  // A family that is not known states parts without their whole.
  if (aspect.part_of && m_model.knows(*aspect.part_of) && verdict(*aspect.part_of) != Verdict::same) {
    return Verdict::untold;
  }
  if (!m_model.knows(aspect.field) || own(aspect.field).value.is_none() || !m_own.knows(aspect.field)) {
    return Verdict::untold;
  }
  Value value = m_own.value(aspect.field);
  Value wanted = m_model.value(aspect.field);
  if (wanted.type() == Value::Type::list && differs(Field::layers)) {
    const std::int64_t end = std::min(m_own.value(Field::layers).integer(), m_model.value(Field::layers).integer());
    value = layers_before(value, end);
    wanted = layers_before(wanted, end);
  }
  if (are_alike(value, wanted)) {
    return Verdict::same;
  }
  const bool is_own_choice = aspect.own_flag && m_job.is_given(*aspect.own_flag);
  if (!is_own_choice && std::ranges::any_of(aspect.follows, [&](const std::optional<Field>& cause) {
        return cause && differs(*cause);
      })) {
    return Verdict::untold;
  }
  try {
    Reader c(m_job);
    return aspect.is_as_good != nullptr && aspect.is_as_good(c, m_model, value) ? Verdict::untold : Verdict::different;
  } catch (const Undecided& doubt) {
    m_doubt = m_doubt.value_or(doubt);
    return Verdict::untold;
  }
}

void Comparison::add_parts(Field whole, const Target& target, std::vector<Edit>& edits) const {
  for (const Aspect& part : all_aspects()) {
    if (part.part_of != whole || !m_model.knows(part.field)) {
      continue;
    }
    if (const Ways ways = ways_to_write(part, target, m_model); !ways.empty()) {
      merge_edits(edits, ways.front());
      add_parts(part.field, target, edits);
    }
  }
}

std::optional<Ways> Comparison::fixes(Field field) const {
  Reader c(m_job);
  const Target target{c.stack(), decided([&] { return noop_layers(c); }).value_or(std::vector<Int>()), c.entry()};
  Ways ways = ways_to_write(aspect_of(field), target, m_model);
  if (ways.empty()) {
    return std::nullopt;
  }
  for (std::vector<Edit>& way : ways) {
    add_parts(field, target, way);
    std::erase_if(way, [&](const Edit& edit) {
      return edit.value.is_none() ? !m_job.is_given(edit.flag) : m_job.parsed(edit.flag) == edit.value;
    });
    // What the user wrote is the place to point at.
    std::ranges::stable_partition(way, [&](const Edit& edit) { return m_job.is_given(edit.flag); });
  }
  std::erase_if(ways, [](const std::vector<Edit>& way) { return way.empty(); });
  std::ranges::stable_sort(ways, {}, [&](const std::vector<Edit>& way) {
    return std::ranges::count_if(way, [&](const Edit& edit) { return !m_job.is_given(edit.flag); });
  });
  return ways;
}

std::string Comparison::sentence(Field field) {
  const std::string_view name = aspect_of(field).name;
  const Value& wanted = m_model.value(field);
  if (wanted.type() == Value::Type::boolean) {
    return wanted.is_truthy() ? fmt::format("the model has {}, but the job does not", name)
                              : fmt::format("the job has {}, but the model does not", name);
  }
  const Value& value = own(field).value;
  const auto text = [&](const Value& side) { return name.starts_with("number of") ? side.to_string() : shown(side); };
  if (wanted.type() == Value::Type::list && text(value) == text(wanted)) {
    const auto [mine, theirs] = std::ranges::mismatch(value.list(), wanted.list());
    const bool is_mine = theirs == wanted.list().end() ||
                         (mine != value.list().end() && mine->integer() < theirs->integer());
    return fmt::format("the {} {} layer {}, unlike the model's", name, is_mine ? "has" : "lacks",
                       (is_mine ? mine : theirs)->integer());
  }
  return fmt::format("the {} is {}, but the model's is {}", name, text(value), text(wanted));
}

std::string shown(const Value& value) {
  if (value.type() == Value::Type::list) {
    return shown_layers(value.list());
  }
  const std::string text = abridged(value.to_string());
  return !value.is_truthy() ? "none" : text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

}  // namespace trainplan::shape
