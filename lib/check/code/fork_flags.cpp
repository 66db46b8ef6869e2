#include "check/code/fork_flags.hpp"

#include <algorithm>
#include <utility>

#include "check/code/flag_changes.hpp"
#include "flags/argparse.hpp"

namespace trainplan {
namespace {

class ForkMaker {
public:
  ForkMaker(const Stack& stack, const Code& code, const CheckOptions& options)
      : m_stack(stack), m_code(code), m_options(options), m_checkouts(code.giving_flags_to(stack)) {}

  Fork run(const Launch& launch, bool may_remove) {
    m_fork.flags = m_options.extra_flags;
    for (const Checkout* checkout : m_checkouts) {
      add_changes(*checkout);
    }
    if (m_code.entry != nullptr) {
      add_entry_flags(m_code.entry->flags);
    }
    for (const Word& word :
         m_checkouts.empty() || m_options.is_for_other_release ? std::span<const Word>() : launch.argv) {
      if (word.text.starts_with("--") && word.text.size() > 2 && m_fork.flags.size() < k_most_flags) {
        settle(spelling_in(word), may_remove);
      }
    }
    return std::move(m_fork);
  }

private:
  static constexpr std::size_t k_most_flags = 20'000;

  void add_changes(const Checkout& checkout) {
    const Stack& base = checkout.base_for(m_stack);
    for (const ExtraFlag& change : checkout.changes.at(&base)) {
      ExtraFlag& flag = m_fork.flags.emplace_back(change);
      const FlagSpec* spec = spec_on(m_stack, flag.spelling);
      // A project above, or another release, has a definition of its own.
      if (spec != nullptr && spec != spec_on(base, flag.spelling)) {
        flag.default_text.reset();
      }
    }
  }

  void add_entry_flags(const python::DeclaredFlags& flags) {
    for (const auto& [spelling, flag] : flags.by_spelling) {
      const auto has_it_too = [&, &flag = flag](const Checkout* checkout) {
        return checkout->flags.by_spelling.contains(flag.spelling) &&
               flag.file.starts_with(checkout->package.folder + "/");
      };
      auto change = std::ranges::any_of(m_checkouts, has_it_too) ? std::nullopt : change_to(m_stack, flag, false);
      if (change) {
        // What the script imports may hold other programs' parsers, whose defaults are not the job's.
        change->default_text = spec_on(m_stack, spelling) == nullptr ? change->default_text : std::nullopt;
        m_fork.flags.push_back(std::move(*change));
      }
    }
  }

  /// What a checkout changes is known for a release near it. The job's may be another, and may lack or have more.
  void settle(std::string_view spelling, bool may_remove) {
    const FlagSpec* stock = spec_on(m_stack, spelling);
    for (const Checkout* checkout : m_checkouts) {
      if (const python::DeclaredFlag* declared = checkout->flags.find(spelling)) {
        const bool is_same = stock == spec_on(checkout->base_for(m_stack), spelling);
        if (auto change = is_same ? std::nullopt : change_to(m_stack, *declared, true)) {
          change->default_text.reset();
          m_fork.flags.push_back(std::move(*change));
        }
        return;
      }
    }
    const auto has_dropped = [&](const Checkout* checkout) {
      return checkout->lineage.is_whole && checkout->flags.is_complete && !checkout->flags.is_open &&
             is_own_flag(spelling, layer_of(m_stack, checkout->package.project));
    };
    const bool is_removed = may_remove && std::ranges::any_of(m_checkouts, has_dropped);
    // The stock trees hold parsers that no job runs, with flags of other releases.
    const bool is_worth_search = is_removed || stacks_spelling(spelling) == 0;
    if (!is_worth_search || std::ranges::count(m_fork.flags, spelling, &ExtraFlag::spelling) > 0 ||
        (m_code.entry != nullptr && m_code.entry->flags.find(spelling) != nullptr)) {
      return;
    }
    for (const Checkout* checkout : m_checkouts) {
      const python::DeclaredFlag* found = m_options.library->searched_flags(*checkout, *m_options.files).find(spelling);
      if (found != nullptr && found->file != checkout->package.folder + "/arguments.py" &&
          found->file != checkout->package.folder + "/training/arguments.py") {
        if (!is_removed) {
          m_fork.flags.push_back(*found);
        }
        return;
      }
    }
    if (is_removed && std::ranges::count(m_fork.removed, spelling) == 0) {
      m_fork.removed.emplace_back(spelling);
    }
  }

  const Stack& m_stack;
  const Code& m_code;
  const CheckOptions& m_options;
  std::vector<const Checkout*> m_checkouts;
  Fork m_fork;
};

}  // namespace

Fork fork_for(const Stack& stack, const Launch& launch, const Code& code, const CheckOptions& options,
              bool may_remove) {
  return ForkMaker(stack, code, options).run(launch, may_remove);
}

std::vector<ExtraFlag> new_flags_in(const Code& code) {
  std::vector<ExtraFlag> flags;
  const auto add = [&](const python::DeclaredFlags& declared) {
    for (const auto& [spelling, flag] : declared.by_spelling) {
      if (!flag.only_widens && specs_spelled(spelling).empty()) {
        flags.push_back(flag);
      }
    }
  };
  for (const Checkout* checkout : code.checkouts) {
    if (checkout != nullptr && checkout->lineage.kind != Lineage::Kind::stock) {
      add(checkout->flags);
    }
  }
  if (code.entry != nullptr) {
    add(code.entry->flags);
  }
  return flags;
}

}  // namespace trainplan
