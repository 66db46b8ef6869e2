#include "engine/context.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"
#include "engine/resolution.hpp"

namespace trainplan {

void Context::begin(const Feature& feature, const Step& step) {
  m_feature = &feature;
  m_step = &step;
  forget_reads();
}

Finding& Context::add_finding(std::optional<Flag> flag, std::string_view variable, fmt::string_view format,
                              fmt::format_args args) {
  if (m_step->type != Step::Type::rule) {
    throw std::logic_error(fmt::format("a step of {} that is no rule made a report", m_feature->name()));
  }
  return m_state.findings.emplace_back(Finding{.step = m_step,
                                               .flag = flag,
                                               .variable = std::string(variable),
                                               .message = fmt::vformat(format, args),
                                               .reads = reads()});
}

void Context::report_needed(Flag subject, Flag other, bool wanted) {
  const FlagSpec* spec = m_state.job->setup->flags().spec_of(other);
  const bool is_switch = spec != nullptr && spec->is_switch();
  // For a switch such as --disable-bias-linear, the value is on when the flag is absent.
  const bool must_be_given = wanted != (is_switch && spec->kind == Kind::Off);
  if (!must_be_given) {
    report(other, "{} cannot be used with {}", shown(subject), shown(other))
      .also(subject)
      .fix_by_removing(other)
      .fix_by_removing(subject);
    return;
  }
  Finding& finding = report(subject, "{} needs {}", shown(subject), spelling(other)).missing(other);
  if (is_switch) {
    finding.fix(other, wanted);
  }
  finding.fix_by_removing(subject);
}

void Context::require_on(Flag subject, Flag other) {
  if (!on(other)) {
    report_needed(subject, other, true);
  }
}

void Context::require_off(Flag subject, Flag other) {
  if (on(other)) {
    report_needed(subject, other, false);
  }
}

void Context::require_one_of(Flag subject, TextFlag other, std::initializer_list<std::string_view> allowed) {
  if (is_one_of(other, allowed)) {
    return;
  }
  const std::string choices = join_prose(std::vector<std::string>(allowed.begin(), allowed.end()), "or");
  const std::string actual = has(other) ? ", not " + abridged(value(other).to_string()) : "";
  Finding& finding = report(other, "{} needs {} {}{}", shown(subject), spelling(other), choices, actual).also(subject);
  finding.missing(other);
  for (const std::string_view choice : allowed) {
    finding.fix(other, choice);
  }
  finding.fix_by_removing(subject);
}

void Context::require_equal(Flag subject, IntFlag other, Int wanted) {
  if (!has(other) || (*this)[other] != wanted) {
    const std::string actual = has(other) ? fmt::format(", not {}", (*this)[other]) : "";
    report(other, "{} needs {} {}{}", shown(subject), spelling(other), wanted, actual)
      .also(subject)
      .missing(other)
      .fix(other, wanted)
      .fix_by_removing(subject);
  }
}

void Context::require_at_least(Flag subject, IntFlag other, Int least) {
  if (!has(other) || (*this)[other] < least) {
    const std::string actual = has(other) ? fmt::format(", not {}", (*this)[other]) : "";
    report(other, "{} needs {} {} or more{}", shown(subject), spelling(other), least, actual)
      .also(subject)
      .missing(other)
      .fix(other, least)
      .fix_by_removing(subject);
  }
}

void Context::require_multiple(IntFlag whole, IntFlag part) {
  const Int divisor = (*this)[part];
  if (divisor == 1) {
    return;
  }
  if (const Int dividend = (*this)[whole]; dividend % divisor != 0) {
    report(part, "{} is not a multiple of {}", shown(whole), shown(part))
      .also(whole)
      .fix_to_divisor(part, dividend)
      .fix_to_multiple(whole, divisor);
  }
}

void Context::require_given(Flag flag) {
  if (has(flag)) {
    return;
  }
  if (m_state.job->is_partial) {
    m_state.values[flag.index] = Value::unknown(spelling(flag));
    throw Undecided{std::string(spelling(flag))};
  }
  report(flag, "{} is required", spelling(flag))
    .missing(flag)
    .invalidates(flag)
    .help(fmt::format("add {}", spelling(flag)));
}

void Context::set(Flag flag, Value value) {
  if (std::ranges::count(m_step->sets.flags(), flag) == 0) {
    throw std::logic_error(fmt::format("a step of {} sets {} without saying so", m_feature->name(), spelling(flag)));
  }
  Value& slot = m_state.values[flag.index];
  if (slot != value) {
    m_state.rewrites.push_back({flag, slot, value, m_feature->name(), m_step, reads()});
    slot = std::move(value);
  }
}

void Context::set(Flag flag, const std::vector<Int>& values) {
  Value::List items;
  items.reserve(values.size());
  for (const Int item : values) {
    items.emplace_back(item.value());
  }
  set(flag, Value(std::move(items)));
}

void Context::need_env(std::string_view name, std::string_view value) {
  m_state.needed_env.emplace_back(name, value);
}

void Context::need_from_machine(std::string_view what) {
  if (std::ranges::count(m_state.requirements, what) == 0) {
    m_state.requirements.emplace_back(what);
  }
}

void Context::patch(std::string_view target, std::string_view replacement) {
  const PatchRow row{target, replacement};
  patch({&row, 1});
}

void Context::patch(std::span<const PatchRow> rows) {
  const std::size_t cause = m_state.patch_causes.size();
  m_state.patch_causes.push_back(m_state.reads_that_installed(m_feature->id));
  m_state.patch_causes.back().insert(m_state.patch_causes.back().end(), reads().begin(), reads().end());
  for (const PatchRow& row : rows) {
    m_state.patches.push_back({m_feature->id, row.target, row.replacement, row.is_forced, cause});
  }
}

}  // namespace trainplan
