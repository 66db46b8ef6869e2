#include "check/code/cited_code.hpp"

#include <algorithm>
#include <string>

#include "base/error.hpp"
#include "base/text.hpp"
#include "check/rule_list.hpp"
#include "input/python/fingerprint.hpp"

namespace trainplan {

const Checkout* checkout_cited_by(const Step& rule, const Code& code) {
  const std::string_view repository = rule.info.upstream.substr(0, rule.info.upstream.find(':'));
  const auto cited = std::ranges::find(all_stacks(), repository, &Stack::title);
  return cited == all_stacks().end() ? nullptr : code.of(cited->project());
}

std::optional<std::uint64_t> fingerprint_in(const Checkout& checkout, const Step& rule, CodeLibrary& library,
                                            const Files& files) {
  const std::vector<std::string_view> parts = split(rule.info.upstream, ':');
  const std::string path = checkout.package.root() + "/" + std::string(parts.at(1));
  if (path.ends_with(".py")) {
    const python::Module* module = library.modules().at(files, path);
    return module == nullptr
             ? std::nullopt
             : fingerprint_of_code(*module, parts.size() > 2 ? parts[2] : "", split_words(rule.upstream_names));
  }
  try {
    return python::fingerprint_of_document(files.read(path));
  } catch (const Error&) {
    return std::nullopt;
  }
}

CitedCode cited_code_of(std::string_view rule, StackSet releases, const Code& code, CodeLibrary& library,
                        const Files& files) {
  CitedCode state = CitedCode::unseen;
  if (std::ranges::all_of(code.checkouts, [](const Checkout* checkout) { return checkout == nullptr; })) {
    return state;
  }
  for (const ListedRule& variant : all_rules()) {
    const bool is_meant = variant.info->name == rule && (variant.stacks & releases) != 0;
    const Checkout* checkout = is_meant ? checkout_cited_by(*variant.step, code) : nullptr;
    if (checkout == nullptr || !checkout->lineage.is_whole) {
      continue;
    }
    const auto found = fingerprint_in(*checkout, *variant.step, library, files);
    const auto has_same_code = [&](const Stack& stack) {
      return stack.is(variant.stacks & releases) && stack.fingerprint_of(rule) == found;
    };
    if (found && std::ranges::any_of(all_stacks(), has_same_code)) {
      return CitedCode::same;
    }
    // An installed package comes without the manual and the entry scripts.
    const std::string inside = std::string(file_name_of(checkout->package.folder)) + "/";
    if (found) {
      state = CitedCode::changed;
    } else if (state == CitedCode::unseen && split(variant.info->upstream, ':').at(1).starts_with(inside)) {
      state = CitedCode::gone;
    }
  }
  return state;
}

}  // namespace trainplan
