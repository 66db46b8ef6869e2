#include "input/shell/launch/option_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/programs.hpp"
#include "flags/table.hpp"

namespace trainplan::shell {

constexpr RuleInfo k_launcher_option_invalid{
  .name = "launcher-option-invalid",
  .why =
    "A launcher stops at an option that it lacks, an abbreviation that fits several, or a value that it cannot use. "
    "It waits in vain for the other nodes if its node rank is not among theirs. This is a warning where a new release "
    "may have the option, or where the value is only the script's default.",
  .upstream = "torchrun",
  .bad = "torchrun --nnodes 2 --node_rank 2 --master_addr n0 --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .good = "torchrun --nnodes 2 --node_rank 1 --master_addr n0 --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .example_file = "train.sh",
};

constexpr RuleInfo k_launcher_adds_unknown_flag{
  .name = "launcher-adds-unknown-flag",
  .phase = Phase::parse,
  .why =
    "deepspeed gives each process --local_rank, and Megatron knows only --local-rank. This is a warning if the entry "
    "script or the flags show that the job may run other code.",
  .upstream = "deepspeed",
  .bad = "deepspeed --num_gpus 8 pretrain_gpt.py --num-layers 8\n",
  .good = "deepspeed --num_gpus 8 --no_local_rank pretrain_gpt.py --num-layers 8\n",
  .example_file = "train.sh",
};

namespace {

constexpr Launcher k_option_owners[] = {Launcher::torchrun, Launcher::torch_launch, Launcher::msrun,
                                        Launcher::deepspeed, Launcher::accelerate};

/// The option with this name, however its words are joined, or null.
const LauncherOption* option_like(Launcher launcher, std::string_view tidy_name) {
  const auto options = options_of(launcher);
  const auto found = std::ranges::find(options, tidy_name, &LauncherOption::name);
  return found != options.end() ? &*found : nullptr;
}

/// Why no release of the launcher will take the name, as advice. Empty if a later one may.
std::string advice_on_unknown(Launcher launcher, std::string_view name) {
  const std::string tidy = "--" + replace_all(to_lower(name.substr(name.starts_with("--") ? 2 : 1)), "-", "_");
  for (const Launcher owner : k_option_owners) {
    const LauncherOption* foreign = option_like(launcher, tidy) == nullptr ? option_like(owner, tidy) : nullptr;
    const bool has_role = foreign != nullptr && foreign->role != OptionRole::other;
    if (const LauncherOption* own = has_role ? option_for(launcher, foreign->role) : nullptr) {
      return fmt::format("that is {}'s name for {}", name_of(owner), own->name);
    }
    if (has_role || (foreign != nullptr && launcher != Launcher::accelerate)) {
      return fmt::format("remove it; it is an option of {}", name_of(owner));
    }
  }
  if (launcher == Launcher::accelerate) {
    return "";
  }
  if (!specs_spelled(name).empty() && option_like(launcher, tidy) == nullptr) {
    return "it is a flag of the job, so move it after the entry script";
  }
  std::vector<std::string_view> names;
  for (const LauncherOption& option : options_of(launcher)) {
    names.push_back(option.name);
  }
  const std::string_view meant = option_like(launcher, tidy) != nullptr ? tidy : nearest(tidy, names);
  return !meant.empty() ? fmt::format("did you mean {}?", meant) : name.starts_with("--") ? "" : "remove it";
}

/// What is wrong with the words of one option, if it is sure that something is.
std::optional<Diagnostic> fault_in(const LauncherCheck& check, const OptionUse& use) {
  const Launcher launcher = check.options->launcher;
  const Field& word = check.start.launcher_options[use.begin];
  const std::string name = abridged(use.spelling);
  Diagnostic finding(k_launcher_option_invalid, word.place(), {});
  if (use.fault == OptionFault::unknown) {
    finding.help = advice_on_unknown(launcher, use.spelling);
    if (finding.help.empty() && launcher == Launcher::accelerate) {
      return std::nullopt;
    }
    finding.message = fmt::format("{} has no option {}", name_of(launcher), name);
    LauncherCheck::soften(finding, finding.help.empty(), "a new release may add it");
  } else if (use.fault == OptionFault::ambiguous) {
    finding.message = fmt::format("{} cannot tell whether {} is {}", name_of(launcher), name,
                                  abridged(join_prose(spellings_matching(launcher, use.spelling), "or"), 200));
    finding.help = "write the whole name";
  } else if (use.fault == OptionFault::lacks_value) {
    const bool is_last = use.end == check.start.launcher_options.size();
    // A pasted blank may have joined the value to the entry script.
    if (is_last && !is_ascii(check.start.entry->text.bytes())) {
      return std::nullopt;
    }
    finding.message = fmt::format("{} has no value{}", name, is_last ? ", so it takes the entry script for one" : "");
    LauncherCheck::soften(finding, !check.trace.defaults.empty(), "the job's environment may supply the value");
  } else if (use.fault == OptionFault::needless_value) {
    finding.message = fmt::format("{} is read as {}, which takes no value", name, use.option->name);
  } else if (use.fault == OptionFault::stray) {
    finding.message = fmt::format("{} takes '{}' for the program to start", name_of(launcher),
                                  abridged(word.text.bytes()));
    finding.help = holds_flag(word.text.bytes())  ? "remove the quotes that make one word of these options"
                   : is_runner(word.text.bytes()) ? "remove it; the launcher starts Python itself"
                                                  : "remove it, or put quotes around a value that has blanks";
  } else {
    return std::nullopt;
  }
  return finding;
}

/// Whether a stray word is the rest of a value that is unknown or has had a finding, or is itself a pasted character.
bool is_explained(const LauncherCheck& check, const OptionUse& stray) {
  const OptionUse* before = &stray != check.options->uses.data() ? &stray - 1 : nullptr;
  return (before != nullptr && !check.value_of(before)) || !is_ascii(stray.value.bytes()) ||
         contains(stray.value.bytes(), "\r");
}

bool is_process_count(std::string_view text) {
  // A kind of device stands for all of that kind, and a vendor's plug-in brings its own name.
  return parse_python_int(text) > 0 || is_one_of(text, "auto cpu gpu xpu npu mlu musa");
}

/// `3`, or `0:3,1:0` for each process.
bool is_stream_choice(std::string_view text) {
  const auto is_streams = [](std::string_view digit) { return is_one_of(digit, "0 1 2 3"); };
  return is_streams(text) || std::ranges::all_of(split(text, ','), [&](std::string_view pair) {
           const std::size_t colon = pair.find(':');
           return colon != std::string_view::npos && is_digits(pair.substr(0, colon)) &&
                  is_streams(pair.substr(colon + 1));
         });
}

bool is_settings_list(std::string_view text) {
  return trim(text).empty() || std::ranges::all_of(split(text, ','), [](std::string_view pair) {
           const std::size_t equals = pair.find('=');
           return equals != std::string_view::npos && !trim(pair.substr(0, equals)).empty() &&
                  !trim(pair.substr(equals + 1)).empty();
         });
}

/// Plug-ins add back ends, so only a misspelling or the name of a communication library is surely wrong.
bool may_be_backend(std::string_view text) {
  static constexpr std::string_view k_backends[] = {"static", "c10d", "etcd", "etcd-v2", "nccl", "hccl", "gloo"};
  const std::string lower = to_lower(text);
  return is_one_of(text, "static c10d etcd etcd-v2") ||
         (!text.empty() && std::ranges::count(k_backends, lower) == 0 && nearest(lower, k_backends).empty());
}

struct ValueForm {
  std::string_view option;
  bool (*is_valid)(std::string_view);
  std::string_view wanted;
};

constexpr ValueForm k_torch_values[] = {
  {"--nnodes", [](std::string_view text) { return parse_node_range(text).has_value(); },
   "a count from 1 or a range such as 2:4"},
  {"--nproc_per_node", is_process_count, "a count from 1, or auto"},
  {"--max_restarts", [](std::string_view text) { return parse_python_int(text).value_or(0) >= 0; }, "a count from 0"},
  {"--monitor_interval", [](std::string_view text) { return parse_python_float(text) > 0; }, "a number above 0"},
  {"--redirects", is_stream_choice, "0, 1, 2 or 3, or pairs such as 0:3,1:0"},
  {"--tee", is_stream_choice, "0, 1, 2 or 3, or pairs such as 0:3,1:0"},
  {"--rdzv_conf", is_settings_list, "pairs such as timeout=900,is_host=1"},
  {"--local_ranks_filter",
   [](std::string_view text) { return text.empty() || std::ranges::all_of(split(text, ','), is_python_int); },
   "ranks such as 0,1"},
};

void report_value(const LauncherCheck& check, const OptionUse& use, std::string_view wanted) {
  check.report(k_launcher_option_invalid, &use,
               fmt::format("{} takes {}, not '{}'", use.spelling, wanted, abridged(use.value.bytes())));
}

/// argparse converts every value on the command line, and a variable's only if no option replaces it. A switch's
/// variable is always read, as an integer.
bool converts_value(const LauncherCheck& check, const OptionUse& use) {
  const auto text = check.value_of(&use);
  const bool is_variable = use.end == 0;
  if (text && !is_variable && use.option->name == "--start_method" && !is_one_of(*text, "spawn fork forkserver")) {
    report_value(check, use, "spawn, fork or forkserver");
    return false;
  }
  const Takes takes = use.option->takes;
  const bool is_read = takes == Takes::nothing ? is_variable
                                               : !is_variable || check.options->find(use.option->name) == &use;
  if (!text || !is_read || takes == Takes::text ||
      (takes == Takes::number ? parse_python_float(*text).has_value() : is_python_int(*text))) {
    return true;
  }
  report_value(check, use, takes == Takes::number ? "a number" : takes == Takes::integer ? "an integer" : "0 or 1");
  return false;
}

void check_torch_options(const LauncherCheck& check) {
  const LauncherOptions& options = *check.options;
  for (const ValueForm& form : k_torch_values) {
    const OptionUse* use = options.find(form.option);
    if (const auto text = check.value_of(use); text && !form.is_valid(*text)) {
      report_value(check, *use, form.wanted);
    }
  }
  const OptionUse* backend = options.find("--rdzv_backend");
  if (const auto text = check.value_of(backend); text && !may_be_backend(*text) && !options.is_on("--standalone")) {
    report_value(check, *backend, "static, c10d, etcd or etcd-v2");
  }
  const bool is_module = options.is_on("--module") && !options.is_on("--run_path");
  if (is_module && options.is_on("--no_python")) {
    check.report(k_launcher_option_invalid, options.find("--module"), "--module cannot be used with --no_python");
  } else if (is_module && !options.has_program && check.start.entry->text.bytes().ends_with(".py")) {
    check
      .report(k_launcher_option_invalid, options.find("--module"), "--module needs a module's name, and not a file's")
      .help = "remove it, or write the entry script with dots and without .py";
  } else if (options.launcher == Launcher::torch_launch && options.is_on("--no_python") &&
             !options.is_on("--use_env")) {
    check.report(k_launcher_option_invalid, options.find("--no_python"), "--no_python needs --use_env");
  }
}

void check_deepspeed_options(const LauncherCheck& check) {
  const LauncherOptions& options = *check.options;
  for (const std::string_view filter : {"--include", "--exclude"}) {
    const OptionUse* hosts = options.find(filter);
    if (!check.value_of(hosts).value_or("").empty() &&
        (check.integer_of(check.find(OptionRole::nodes)) >= 0 || check.integer_of(options.find("--num_gpus")) >= 0)) {
      check.report(k_launcher_option_invalid, hosts,
                   fmt::format("{} cannot be used with --num_nodes or --num_gpus", filter));
    }
  }
  // Under MPI or Slurm the processes are started directly, and Megatron-DeepSpeed's parser has the flag.
  const OptionUse* starter = options.find("--launcher");
  const auto& words = check.draft.launch.argv;
  const auto is_for_deepspeed = [](const Word& word) { return word.text.starts_with("--deepspeed"); };
  if (options.is_on("--no_local_rank") || (starter != nullptr && to_lower(starter->value.bytes()) != "pdsh") ||
      std::ranges::any_of(words, is_for_deepspeed)) {
    return;
  }
  Diagnostic& finding = check.report(k_launcher_adds_unknown_flag, nullptr,
                                     "deepspeed adds --local_rank, which the job does not take");
  finding.flags = {"--local-rank"};
  finding.help = "add --no_local_rank after deepspeed, or start the job with torchrun";
  const auto may_be_for_fork = [](const Word& word) {
    return word.state == Word::State::unknown_block ||
           (word.text.starts_with("--") && specs_spelled(spelling_in(word)).empty());
  };
  LauncherCheck::soften(finding,
                        program_named(program_in(*check.start.entry)).flags != Program::Flags::stock ||
                          std::ranges::any_of(words, may_be_for_fork),
                        "the job may run code of its own that adds the flag");
}

}  // namespace

bool parses_options(const LauncherCheck& check) {
  for (const OptionUse& use : check.options->uses) {
    if (use.fault == OptionFault::unread) {
      return false;
    }
    if (use.fault == OptionFault::none) {
      if (!converts_value(check, use)) {
        return false;
      }
    } else if (use.fault == OptionFault::stray && is_explained(check, use)) {
      continue;
    } else if (auto finding = fault_in(check, use)) {
      // Options that the launcher does not get may be those that size the job.
      check.draft.launch.cluster.is_doubtful |= !check.find(OptionRole::processes_per_node) ||
                                                (use.option == nullptr && !check.find(OptionRole::nodes));
      check.draft.launch.diagnostics.push_back(std::move(*finding));
      return false;
    }
  }
  return true;
}

void find_option_mistakes(const LauncherCheck& check) {
  if (is_torch(check.options->launcher)) {
    check_torch_options(check);
  } else if (check.options->launcher == Launcher::deepspeed) {
    check_deepspeed_options(check);
  }
}

}  // namespace trainplan::shell
