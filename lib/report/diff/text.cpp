#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/number.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "flags/table.hpp"
#include "report/common/columns.hpp"
#include "report/common/numbers.hpp"
#include "report/common/palette.hpp"
#include "report/diff/comparison.hpp"

namespace trainplan::diff {
namespace {

constexpr std::array k_section_titles{"Flags that B lacks",
                                      "Defaults that change under the job",
                                      "Findings that come or go",
                                      "Job",
                                      "Arguments, after validation",
                                      "Layout",
                                      "Memory of the fullest device, estimated",
                                      "Time, estimated"};
/// A change with a longer name or value gets lines of its own.
constexpr std::size_t k_name_columns = 44;
constexpr std::size_t k_value_columns = 23;
constexpr std::size_t k_most_value_characters = 1'000;

bool is_amount(const Change& change, const std::optional<Value>& value) {
  return (change.form == Form::bytes || change.form == Form::count) && value && value->type() == Value::Type::integer;
}

std::string amount_text(Form form, std::int64_t amount) {
  return form == Form::bytes ? gibibytes(amount) : rounded_count(amount);
}

std::string side_text(const Change& change, const std::optional<Value>& value) {
  if (!value) {
    return "(absent)";
  }
  const bool is_argument = change.section == Section::arguments || change.section == Section::defaults;
  if (value->is_none() && !is_argument) {
    return "unknown";
  }
  if (is_amount(change, value)) {
    return amount_text(change.form, value->integer());
  }
  if (change.section == Section::time) {
    return change.form == Form::seconds ? duration_text(value->real()) : fmt::format("{:.1f}%", 100 * value->real());
  }
  if (value->type() == Value::Type::list && value->list().empty()) {
    return is_argument ? "[]" : "none";
  }
  if (change.form == Form::layers) {
    std::vector<std::int64_t> layers;
    for (const Value& layer : value->list()) {
      layers.push_back(layer.integer());
    }
    return abridged(as_ranges(layers), k_most_value_characters);
  }
  const std::string text = printable(abridged(value->to_string(), k_most_value_characters));
  // Quotes tell a word from the same thing as a number or a list, and show blanks at its ends.
  const bool is_ambiguous = change.a && change.b && change.a->to_string() == change.b->to_string();
  const bool needs_quotes = value->type() == Value::Type::text && (is_ambiguous || text.empty() || trim(text) != text);
  return needs_quotes ? fmt::format("'{}'", text) : text;
}

Row slowing_of(double before, double after, const Palette& paint) {
  return {paint(after > before ? Colour::yellow : Colour::green,
                (after > before ? "+" : "-") + duration_text(std::abs(after - before))),
          before == 0 ? "" : fmt::format("{:+.1f}%", 100 * (after / before - 1))};
}

Row growth_of(const Change& change, const Palette& paint) {
  if (change.form == Form::seconds && change.a && change.b) {
    return slowing_of(change.a->real(), change.b->real(), paint);
  }
  if (!is_amount(change, change.a) || !is_amount(change, change.b) || change.a->integer() < 0 ||
      change.b->integer() < 0) {
    return {};
  }
  const std::int64_t before = change.a->integer();
  const std::int64_t growth = change.b->integer() - before;
  const bool is_worse = (growth > 0) != (change.name == "usable_bytes");
  const std::string amount = change.form == Form::bytes && std::abs(growth) < (std::int64_t{100} << 20)
                               ? format_bytes(static_cast<double>(growth))
                               : amount_text(change.form, growth);
  return {paint(is_worse ? Colour::yellow : Colour::green, (growth > 0 ? "+" : "") + amount),
          before == 0 ? "" : fmt::format("{:+.1f}%", 100 * static_cast<double>(growth) / static_cast<double>(before))};
}

std::vector<std::string> names_only_in(const std::optional<Value>& side, const std::optional<Value>& other) {
  const Value::List none;
  std::set<std::string_view> shared;
  for (const Value& name : other ? other->list() : none) {
    shared.insert(name.text());
  }
  std::vector<std::string> names;
  for (const Value& name : side ? side->list() : none) {
    if (!shared.contains(name.text())) {
      names.push_back(printable(name.text()));
    }
  }
  return names;
}

std::string own_lines(const Change& change, const Palette& paint) {
  const auto line = [&](bool is_old, const std::string& text) {
    return text.empty() ? "" : wrapped(paint(is_old ? Colour::red : Colour::green, is_old ? "    - " : "    + "), text);
  };
  const bool is_set = change.form == Form::names;
  return wrapped("  ", printable(change.name)) +
         line(true, is_set ? join(names_only_in(change.a, change.b), ", ") : side_text(change, change.a)) +
         line(false, is_set ? join(names_only_in(change.b, change.a), ", ") : side_text(change, change.b));
}

std::string section_text(Section section, const std::vector<Change>& changes, const Palette& paint) {
  std::vector<Row> rows;
  std::string long_ones;
  for (const Change& change : changes) {
    if (change.section != section) {
      continue;
    }
    if (section == Section::flags) {
      rows.push_back({change.name, change.b ? fmt::format("B calls it {}", change.b->text())
                                            : "a flag of " + names_of(stacks_spelling(change.name), &Stack::title)});
      continue;
    }
    Row row{printable(change.name), side_text(change, change.a), "->", side_text(change, change.b)};
    if (change.form == Form::names || display_width(row[0]) > k_name_columns ||
        std::max(display_width(row[1]), display_width(row[3])) > k_value_columns) {
      long_ones += own_lines(change, paint);
      continue;
    }
    const Row growth = growth_of(change, paint);
    row.insert(row.end(), growth.begin(), growth.end());
    rows.push_back(std::move(row));
  }
  const std::string body = aligned(rows, section >= Section::memory ? "lrlrrr" : "llll") + long_ones;
  return body.empty()
           ? ""
           : fmt::format("\n{}\n{}", paint(Colour::bold, k_section_titles.at(static_cast<std::size_t>(section))), body);
}

std::string remarks_text(const Snapshot& a, const Snapshot& b, const Palette& paint) {
  const std::set<std::string_view> of_a(a.remarks.begin(), a.remarks.end());
  const std::set<std::string_view> of_b(b.remarks.begin(), b.remarks.end());
  std::string out;
  for (const std::string& remark : a.remarks) {
    out += wrapped(of_b.contains(remark) ? "  both: " : "  A: ", printable(remark));
  }
  for (const std::string& remark : b.remarks) {
    out += of_a.contains(remark) ? "" : wrapped("  B: ", printable(remark));
  }
  return out.empty() ? "" : fmt::format("\n{}\n{}", paint(Colour::bold, "Notes"), out);
}

}  // namespace

std::string changes_as_text(const Snapshot& a, const Snapshot& b, const std::vector<Change>& changes,
                            bool uses_colour) {
  const Palette paint{uses_colour};
  std::string out = wrapped(paint(Colour::red, "A: "), printable(a.source)) +
                    wrapped(paint(Colour::green, "B: "), printable(b.source));
  for (std::size_t section = 0; section < k_section_titles.size(); ++section) {
    out += section_text(static_cast<Section>(section), changes, paint);
  }
  return out + (changes.empty() ? "\nNo difference after resolution.\n" : "") + remarks_text(a, b, paint);
}

}  // namespace trainplan::diff
