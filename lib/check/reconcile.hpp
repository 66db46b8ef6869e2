#pragma once

#include <vector>

#include "check/check.hpp"
#include "check/stack_choice.hpp"

namespace trainplan {

struct Reconciled {
  std::vector<Diagnostic> diagnostics;
  std::vector<Diagnostic> hidden;
  std::vector<Unchecked> unchecked;
};

/// The findings on the planned release, each as severe as the code in view and the other possible releases allow, with
/// what stops the job on those. docs/releases.md has the table.
Reconciled reconcile(const Checked& checked, const StackChoice& choice, const CheckOptions& options);

}  // namespace trainplan
