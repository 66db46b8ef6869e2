#include "support/example.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <iterator>
#include <memory>

#include "base/text.hpp"
#include "check/examples.hpp"
#include "check/logged_job.hpp"
#include "check/rule_list.hpp"
#include "check/suppressions.hpp"
#include "support/stored_files.hpp"
#include "workspace/disk.hpp"

namespace trainplan::testing {
namespace {

/// What a user would give to get a launch of bare flags.
std::shared_ptr<const ReadRequest> request_for(const Launch& launch) {
  ReadRequest request{.overrides = {.cluster = launch.cluster}};
  std::ranges::transform(launch.argv, std::back_inserter(request.overrides.job_flags), &Word::text);
  if (launch.entry) {
    request.overrides.entry = launch.entry->text;
  }
  for (const auto& [name, value] : launch.env) {
    request.options.env.emplace_back(name, value.text);
  }
  return std::make_shared<const ReadRequest>(std::move(request));
}

}  // namespace

const Diagnostic* Example::find(std::string_view rule) const {
  const auto found = std::ranges::find_if(checked.diagnostics,
                                          [&](const Diagnostic& d) { return d.rule->name == rule; });
  return found == checked.diagnostics.end() ? nullptr : &*found;
}

bool Example::raises(std::string_view rule) const {
  return find(rule) != nullptr;
}

std::string Example::rules(Severity severity) const {
  std::vector<std::string> names;
  for (const Diagnostic& diagnostic : checked.diagnostics) {
    if (diagnostic.severity == severity) {
      names.emplace_back(diagnostic.rule->name);
    }
  }
  return join(names, " ");
}

Example check_example(std::string_view stack, std::string_view example, CheckOptions options) {
  Example result{input_from_example(example)};
  static const auto setups = std::make_shared<SetupCache>();
  options.setups = setups;
  options.stack = stack;
  if (options.checks_paths) {
    options.files = example_files();
  } else {
    options.files = std::make_shared<Disk>();
  }
  options.model = options.model == nullptr ? model_from_example(example) : options.model;
  const Launch& launch = result.input.launches.front();
  result.checked = check_launch(launch, options, {request_for(launch)});
  return result;
}

Example check_text(const std::string& name, std::string text, const CheckOptions& options) {
  const auto request = std::make_shared<const ReadRequest>(
    ReadRequest{name, std::move(text), {.extra_flags = options.extra_flags, .files = std::make_shared<Disk>()}});
  Example result{read_request(*request)};
  REQUIRE_MESSAGE(!result.input.launches.empty(), name, " holds no launch: ", result.input.declined);
  result.checked = check_launch(result.input.launches.front(), options, {request, 0, result.input.launches.size()});
  if (result.input.launches.front().run) {
    logged_job::add_outcome(result.checked, false);
  }
  if (result.input.launches.size() == 1) {
    find_unused_suppressions({&result.checked, 1}, result.input);
  }
  return result;
}

void check_rule_cases(std::span<const RuleCase> cases) {
  for (const RuleCase& row : cases) {
    const Example example = check_example(row.stack, row.example);
    INFO(std::string(row.rule), " on ", std::string(row.stack), ": ", std::string(row.example));
    CHECK(find_rule(row.rule) != nullptr);
    CHECK(example.raises(row.rule) == row.is_raised);
  }
}

}  // namespace trainplan::testing
