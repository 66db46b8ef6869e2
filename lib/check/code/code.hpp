#pragma once

#include <array>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "check/code/lineage.hpp"
#include "input/checkout/search.hpp"
#include "input/launch.hpp"

namespace trainplan {

/// One project's code in view, as read.
struct Checkout {
  checkout::Package package;
  python::DeclaredFlags flags;
  Lineage lineage;
  /// The flags that it adds, widens, or gives another default: for the nearest release, or the two that it lies
  /// between.
  std::map<const Stack*, std::vector<ExtraFlag>> changes;

  /// Which of those releases a job on the stack is compared with. The stack must have the checkout's project.
  const Stack& base_for(const Stack& stack) const;
  /// Whether the flag is among its changes to the nearest release.
  bool differs_in(std::string_view spelling) const;
};

/// An entry script, with what it imports from outside the stacks.
struct EntryScript {
  python::DeclaredFlags flags;
  /// The stacks that its imports allow: all of them if it imports none.
  StackSet stacks = k_all_stacks;
};

/// The code that a launch runs, as far as it is in view.
struct Code {
  /// Indexed by UpstreamProject.
  std::array<const Checkout*, 3> checkouts{};
  std::array<bool, 3> is_only_vendored{};
  const EntryScript* entry = nullptr;

  const Checkout* of(UpstreamProject project) const { return checkouts.at(static_cast<std::size_t>(project)); }
  /// Those that a job on the stack runs, from the top down.
  std::vector<const Checkout*> under(const Stack& stack) const;
  /// The same without MindSpeed under MindSpeed-LLM, whose list of features takes the place of MindSpeed's.
  std::vector<const Checkout*> giving_flags_to(const Stack& stack) const;
};

/// Reads each checkout once, and only as far as it is asked to. It does not notice later changes, so it must not
/// outlive a run. Threads may share it.
class CodeLibrary {
public:
  const Code& code_for(const checkout::Clues& clues, const Files& files);
  /// See checkout::search_flags.
  const python::DeclaredFlags& searched_flags(const Checkout& checkout, const Files& files);
  python::Modules& modules() { return m_modules; }

private:
  const Checkout& checkout_of(const checkout::Package& package, const Checkout* mindspeed, const Files& files);
  const EntryScript* entry_of(const checkout::Places& places, const Files& files);

  std::mutex m_mutex;
  python::Modules m_modules;
  std::map<checkout::Clues, Code> m_code;
  std::map<std::string, Checkout> m_checkouts;
  std::map<std::string, EntryScript> m_entries;
  std::map<const Checkout*, python::DeclaredFlags> m_searched;
};

checkout::Clues clues_in(const Launch& launch, std::vector<std::string> sources);

}  // namespace trainplan
