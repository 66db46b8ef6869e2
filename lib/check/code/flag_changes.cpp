#include "check/code/flag_changes.hpp"

#include <utility>

#include "base/text.hpp"
#include "flags/convert.hpp"

namespace trainplan {
namespace {

bool takes_more_words(const python::DeclaredFlag& flag, const FlagSpec& stock) {
  const FlagSpec declared{.kind = flag.kind};
  if (declared.fewest_words() < stock.fewest_words() || declared.most_words() > stock.most_words()) {
    return true;
  }
  const auto is_whole_number = [](Kind kind) {
    return kind == Kind::Int || kind == Kind::Ints || kind == Kind::IntsOrNone || kind == Kind::ThreeInts;
  };
  const auto is_number = [&](Kind kind) { return is_whole_number(kind) || kind == Kind::Real || kind == Kind::Reals; };
  return !declared.is_switch() && ((is_whole_number(stock.kind) && !is_whole_number(flag.kind)) ||
                                   (is_number(stock.kind) && !is_number(flag.kind)));
}

/// Empty for any.
std::string choices_with(const python::DeclaredFlag& flag, const FlagSpec& stock, bool is_stock) {
  std::string choices(stock.choices);
  if (flag.has_unread_choices || flag.choices.empty() || choices.empty()) {
    return is_stock && flag.has_unread_choices ? choices : "";
  }
  for (const std::string_view choice : split_words(flag.choices)) {
    choices += is_one_of(choice, choices) ? "" : " " + std::string(choice);
  }
  return choices;
}

bool has_other_default(const python::DeclaredFlag& flag, FlagSpec stock) {
  if (!flag.default_text || flag.has_own_type || flag.kind != stock.kind || flag.attribute != stock.attribute) {
    return false;
  }
  const Value usual = default_value(stock);
  stock.default_text = flag.default_text->c_str();
  const Value declared = default_value(stock);
  return !declared.is_unknown() && declared != usual;
}

}  // namespace

std::optional<ExtraFlag> change_to(const Stack& release, const python::DeclaredFlag& flag, bool is_stock) {
  const FlagSpec* found = spec_on(release, flag.spelling);
  if (found == nullptr) {
    return flag.only_widens ? std::nullopt : std::optional<ExtraFlag>(flag);
  }
  const FlagSpec& stock = *found;
  const bool has_other_kind = !flag.only_widens && takes_more_words(flag, stock);
  // Switches that share an attribute take the default of whichever comes first.
  const bool has_default = !stock.is_switch() && has_other_default(flag, stock);
  std::string choices = choices_with(flag, stock, is_stock);
  if (!has_other_kind && !has_default && choices == stock.choices) {
    return std::nullopt;
  }
  return ExtraFlag{.spelling = flag.spelling,
                   .kind = has_other_kind ? flag.kind : stock.kind,
                   .choices = std::move(choices),
                   .default_text = has_default ? flag.default_text : std::nullopt};
}

std::vector<ExtraFlag> changes_to(const Stack& release, const python::DeclaredFlags& flags, bool is_stock) {
  std::vector<ExtraFlag> changes;
  for (const auto& [spelling, flag] : flags.by_spelling) {
    if (auto change = change_to(release, flag, is_stock)) {
      changes.push_back(std::move(*change));
    }
  }
  return changes;
}

}  // namespace trainplan
