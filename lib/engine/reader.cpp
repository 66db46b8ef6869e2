#include "engine/reader.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "engine/resolution.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

[[noreturn, gnu::cold]] void give_up_on(const Resolution& state, Flag flag, const Value& unknown) {
  throw Undecided{std::string(unknown.needs()), std::ranges::count(state.spoilt_by_bad_value, flag) > 0};
}

void require_known(const Resolution& state, Flag flag, const Value& value) {
  if (value.is_unknown()) {
    give_up_on(state, flag, value);
  }
}

template <typename Item, typename Convert>
std::vector<Item> items_of(const Value& value, Convert convert) {
  std::vector<Item> items;
  items.reserve(value.list().size());
  for (const Value& item : value.list()) {
    items.emplace_back((item.*convert)());
  }
  return items;
}

}  // namespace

[[gnu::flatten]] const Value& Reader::value(Flag flag) {
  m_reads.push_back(flag);
  const Value& value = m_resolution.values[flag.index];
  require_known(m_resolution, flag, value);
  return value;
}

const Value& Reader::parsed(Flag flag) {
  m_reads.push_back(flag);
  const Value& value = m_resolution.parsed(flag);
  require_known(m_resolution, flag, value);
  return value;
}

const Value& Reader::settled(Flag flag) {
  const Value& found = value(flag);
  if (found.is_none()) {
    throw Undecided::from_bad_value(fmt::format("a value for {}", spelling(flag)));
  }
  return found;
}

const Value& Reader::single(Flag flag) {
  const Value& found = settled(flag);
  if (found.type() == Value::Type::list) {
    throw Undecided{fmt::format("a single value for {}", spelling(flag))};
  }
  return found;
}

bool Reader::on(Flag flag) {
  return value(flag).is_truthy();
}

bool Reader::has(Flag flag) {
  if (m_resolution.values[flag.index].is_unknown() && is_given(flag)) {
    m_reads.push_back(flag);
    return true;
  }
  return !value(flag).is_none();
}

bool Reader::is_set(Flag flag) {
  return has(flag) && (!is_known(flag) || on(flag));
}

bool Reader::is(TextFlag flag, std::string_view text) {
  const Value& found = value(flag);
  return found.type() == Value::Type::text && found.text() == text;
}

bool Reader::is_one_of(TextFlag flag, std::initializer_list<std::string_view> texts) {
  const Value& found = value(flag);
  return found.type() == Value::Type::text && std::ranges::count(texts, found.text()) > 0;
}

bool Reader::includes(TextsFlag flag, std::string_view text) {
  const Value& found = value(flag);
  return !found.is_none() && std::ranges::count(found.list(), text, &Value::text) > 0;
}

Int Reader::operator[](IntFlag flag) {
  return single(flag).integer();
}

double Reader::operator[](RealFlag flag) {
  return single(flag).real();
}

std::string_view Reader::operator[](TextFlag flag) {
  return single(flag).text();
}

std::vector<Int> Reader::operator[](IntsFlag flag) {
  return items_of<Int>(settled(flag), &Value::integer);
}

std::vector<double> Reader::operator[](RealsFlag flag) {
  return items_of<double>(settled(flag), &Value::real);
}

std::vector<std::string_view> Reader::operator[](TextsFlag flag) {
  return items_of<std::string_view>(settled(flag), &Value::text);
}

Int Reader::value_or(IntFlag flag, Int if_none) {
  const Value& found = value(flag);
  return found.is_none() ? if_none : found.integer();
}

std::vector<Int> Reader::integers(Flag flag) {
  const Value& found = value(flag);
  return found.type() == Value::Type::list ? items_of<Int>(found, &Value::integer) : std::vector<Int>();
}

bool Reader::is_given(Flag flag) const {
  return m_resolution.is_given(flag);
}

bool Reader::is_known(Flag flag) const {
  return !m_resolution.values[flag.index].is_unknown();
}

const Stack& Reader::stack() const {
  return m_resolution.job->setup->flags().stack();
}

bool Reader::has_flag(Flag flag) const {
  return m_resolution.job->setup->flags().spec_of(flag) != nullptr;
}

bool Reader::has_feature(FeatureId feature) const {
  return m_resolution.job->setup->has_feature(feature);
}

bool Reader::is_installed(FeatureId feature) const {
  for (const auto& [undecided, doubt] : m_resolution.undecided_features) {
    if (undecided == feature) {
      throw Undecided(doubt);
    }
  }
  return std::ranges::count(m_resolution.installed, feature) > 0;
}

std::string_view Reader::replacement_of(std::string_view target) const {
  std::string_view replacement;
  for (const Patch& patch : m_resolution.patches) {
    if (patch.target == target && !patch.is_wrapper()) {
      replacement = patch.replacement;
    }
  }
  return replacement;
}

const std::vector<std::string>& Reader::foreign_flags() const {
  return m_resolution.job->foreign_flags;
}

std::string_view Reader::entry() const {
  return m_resolution.job->entry.name;
}

bool Reader::is_entry_given() const {
  return m_resolution.job->entry.is_given;
}

const Program& Reader::program() const {
  return m_resolution.job->entry.program;
}

bool Reader::trains() const {
  return program().trains();
}

std::optional<std::string_view> Reader::env(std::string_view name) const {
  const auto& variables = m_resolution.job->launch->env;
  const auto found = std::ranges::find(variables, name, &Variable::name);
  if (found == variables.end()) {
    return std::nullopt;
  }
  if (!found->value.is_known()) {
    throw Undecided{found->value.needs};
  }
  return found->value.text;
}

const Cluster& Reader::cluster() const {
  return m_resolution.job->launch->cluster;
}

bool Reader::checks_paths() const {
  return m_resolution.job->checks_paths;
}

const Files& Reader::files() const {
  return *m_resolution.job->files;
}

std::string_view Reader::spelling(Flag flag) const {
  return m_resolution.job->setup->flags().spelling_of(flag);
}

std::string Reader::shown(Flag flag) {
  m_reads.push_back(flag);
  const Value& found = m_resolution.values[flag.index];
  if (found.type() == Value::Type::boolean || found.is_none() || found.is_unknown()) {
    return std::string(spelling(flag));
  }
  return fmt::format("{} {}", spelling(flag), abridged(found.to_string()));
}

bool is_enabled_by(Reader& c, Flag flag) {
  return c.on(flag) && c[flag::optimization_level] >= 2;
}

bool always(Reader& /*c*/) {
  return true;
}

}  // namespace trainplan
