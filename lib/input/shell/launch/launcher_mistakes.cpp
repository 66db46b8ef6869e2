#include "input/shell/launch/launcher_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "input/shell/launch/cluster_options.hpp"
#include "input/shell/launch/rendezvous.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan::shell {
namespace {

/// Later releases have more.
constexpr std::string_view k_torchrun_options[] = {
  "--nnodes",       "--nproc-per-node",     "--node-rank",     "--master-addr", "--master-port",
  "--standalone",   "--rdzv-backend",       "--rdzv-endpoint", "--rdzv-id",     "--rdzv-conf",
  "--max-restarts", "--monitor-interval",   "--start-method",  "--role",        "--module",
  "--no-python",    "--run-path",           "--log-dir",       "--redirects",   "--tee",
  "--local-addr",   "--local-ranks-filter", "--logs-specs",    "--use-env"};

/// The option that the word names or abbreviates, or an empty view.
std::string_view torchrun_option(std::string_view name) {
  const auto* found = std::ranges::find_if(k_torchrun_options, [&](std::string_view option) {
    return std::ranges::equal(name, option.substr(0, name.size()),
                              [](char typed, char meant) { return (typed == '_' ? '-' : typed) == meant; });
  });
  return found != std::end(k_torchrun_options) ? *found : "";
}

bool is_port(std::int64_t number) {
  return number >= 0 && number <= k_highest_port;
}

class TorchrunCheck {
public:
  TorchrunCheck(const Call& call, const Trace& trace, Draft& draft) : m_call(call), m_trace(trace), m_draft(draft) {}

  void run(std::span<const Field> options) {
    if (!read_options(options)) {
      return;
    }
    const auto nodes = read_most_nodes();
    const auto rank = read_integer("--node-rank");
    const auto port = read_integer("--master-port");
    const bool is_static = !may_have("--standalone", "PET_STANDALONE") &&
                           (!may_have("--rdzv-backend", "PET_RDZV_BACKEND") ||
                            known_value("--rdzv-backend") == "static");
    if (is_static && port && !is_port(*port) && !may_have("--rdzv-endpoint", "PET_RDZV_ENDPOINT")) {
      report("--master-port", fmt::format("there is no port {}; the highest is {}", *port, k_highest_port));
    }
    check_endpoint();
    if (is_static && rank && nodes && (*rank < 0 || *rank >= *nodes)) {
      report_rank(*rank, *nodes);
    }
  }

private:
  struct Given {
    const Field* option = nullptr;
    /// The option's own field, if the value is attached or it takes none.
    const Field* holder = nullptr;
  };

  static std::size_t index_of(std::string_view option) {
    return static_cast<std::size_t>(std::ranges::find(k_torchrun_options, option) - std::begin(k_torchrun_options));
  }
  const Given& given(std::string_view option) const { return m_given[index_of(option)]; }

  /// False if the rest cannot be followed, so that any option may be given again.
  bool read_options(std::span<const Field> fields) {
    for (auto field = fields.begin(); field != fields.end(); ++field) {
      const std::string_view word = field->text.bytes();
      if (word == "-m" || (field->count == Field::Count::none && !field->text.unset()->is_expected)) {
        continue;
      }
      if (!word.starts_with('-')) {
        // The first word that is no option is the program, and the rest are its own.
        return field->text.cause() == nullptr;
      }
      const std::string_view option = word.size() > 2 ? torchrun_option(spelling_in(word)) : "";
      if (option.empty()) {
        report_unknown_option(*field);
        return false;
      }
      Given& use = m_given[index_of(option)];
      use.option = &*field;
      if (launcher_option_takes_value(option) && !contains(word, "=")) {
        ++field;
        if (field == fields.end() || looks_like_flag(field->text.bytes())) {
          return false;
        }
      }
      use.holder = &*field;
    }
    return true;
  }

  void report_unknown_option(const Field& field) {
    const std::string_view name = spelling_in(field.text.bytes());
    const std::string tidy = replace_all(to_lower(name), "_", "-");
    const std::string_view meant = nearest(tidy, k_torchrun_options);
    if (meant.empty() || !name.starts_with("--") || name.find(Text::k_unknown_byte) != name.npos) {
      return;
    }
    // No release has a long option with capitals.
    const bool is_sure = std::ranges::any_of(name, is_upper);
    Diagnostic finding(
      k_launcher_option_invalid, field.place(),
      fmt::format("torchrun has no option {}{}", abridged(name), is_sure ? "" : ", unless a new release adds it"));
    finding.severity = is_sure ? Severity::error : Severity::warning;
    finding.help = fmt::format("did you mean {}?", meant);
    m_draft.launch.diagnostics.push_back(std::move(finding));
    m_draft.launch.cluster.is_doubtful |= is_size_option(meant);
  }

  bool may_have(std::string_view option, std::string_view variable) const {
    return given(option).option != nullptr ||
           std::ranges::any_of(m_call.env, [&](const auto& exported) { return exported.first == variable; });
  }

  std::optional<std::string_view> known_value(std::string_view name) const {
    const auto& [option, holder] = given(name);
    if (option == nullptr || holder->text.cause() != nullptr ||
        std::ranges::count(m_draft.placeholders, spelling_in(option->text.bytes()), &Label::text) > 0) {
      return std::nullopt;
    }
    const std::string_view word = holder->text.bytes();
    return holder == option ? word.substr(word.find('=') + 1) : word;
  }

  std::optional<std::int64_t> read_integer(std::string_view option) {
    const auto text = known_value(option);
    const auto number = text ? parse_python_int(*text) : std::nullopt;
    if (text && !is_python_int(*text)) {
      report(option, fmt::format("{} takes an integer, not '{}'", spelling_of(option), abridged(*text)));
    }
    return number;
  }

  std::optional<std::int64_t> read_most_nodes() {
    const auto text = known_value("--nnodes");
    if (!text) {
      return may_have("--nnodes", "PET_NNODES") ? std::nullopt : std::optional<std::int64_t>(1);
    }
    const std::size_t colon = text->find(':');
    const auto least = parse_python_int(text->substr(0, colon));
    const auto most = colon == text->npos ? least : parse_python_int(text->substr(colon + 1));
    if (least && most && *least > 0 && *least <= *most) {
      return most;
    }
    report("--nnodes", fmt::format("--nnodes takes a count from 1 or a range such as 2:4, not '{}'", abridged(*text)));
    return std::nullopt;
  }

  /// With --standalone the endpoint is replaced, and a back end other than these may read it in its own way.
  void check_endpoint() {
    const std::string_view endpoint = known_value("--rdzv-endpoint").value_or("");
    const auto port = contains(endpoint, ":") ? parse_python_int(endpoint.substr(endpoint.rfind(':') + 1))
                                              : std::nullopt;
    const bool is_read = !may_have("--standalone", "PET_STANDALONE") &&
                         (!may_have("--rdzv-backend", "PET_RDZV_BACKEND") ||
                          is_one_of(known_value("--rdzv-backend").value_or(""), "static c10d"));
    if (is_read && port && !is_port(*port)) {
      report("--rdzv-endpoint", fmt::format("there is no port {}; the highest is {}", *port, k_highest_port));
    }
  }

  void report_rank(std::int64_t rank, std::int64_t nodes) {
    Diagnostic& finding = report("--node-rank", fmt::format("a job on {} has no node rank {}, so its nodes never meet",
                                                            counted(nodes, "node"), rank));
    finding.help = "node ranks count from 0, and stay below --nnodes";
    if (given("--nnodes").option != nullptr) {
      finding.related.push_back({origin_of("--nnodes"), "the number of nodes"});
    }
    if (rank >= 0 && (given("--nnodes").option == nullptr || is_default("--nnodes"))) {
      finding.severity = Severity::warning;
      finding.notes.emplace_back("the number of nodes is a default, which the job's environment may replace");
    } else if (!m_trace.unread_files.empty()) {
      finding.severity = Severity::warning;
      finding.notes.emplace_back("a sourced file that was not read may change either number");
    }
  }

  std::string_view spelling_of(std::string_view option) const {
    return spelling_in(given(option).option->text.bytes());
  }
  Location origin_of(std::string_view option) const { return word_from(*given(option).holder).origin(); }

  /// Whether the value stands in for an input that was not given.
  bool is_default(std::string_view option) const {
    return std::ranges::any_of(given(option).holder->text.runs(), [&](const Text::Run& run) {
      return std::ranges::any_of(m_trace.defaults, [&](const auto& taken) {
        const auto& [name, place] = taken;
        return name == run.variable || (place && place.file == run.source.file && place.offset <= run.source.offset &&
                                        run.source.offset < place.offset + place.length);
      });
    });
  }

  Diagnostic& report(std::string_view option, std::string message) {
    Diagnostic& finding = m_draft.launch.diagnostics.emplace_back(k_launcher_option_invalid, origin_of(option),
                                                                  std::move(message));
    finding.primary.where = finding.primary.where ? finding.primary.where : given(option).option->place();
    finding.severity = is_default(option) ? Severity::warning : Severity::error;
    return finding;
  }

  const Call& m_call;
  const Trace& m_trace;
  Draft& m_draft;
  /// The last use of each of k_torchrun_options.
  std::array<Given, std::size(k_torchrun_options)> m_given{};
};

}  // namespace

void find_launcher_mistakes(const Start& start, const Call& call, const Allocation& /*batch*/, const Trace& trace,
                            Draft& draft) {
  const auto options = launcher_options_of(start, call);
  // A doubtful cluster has had its finding.
  if (options && is_torch(options->launcher) && !draft.launch.cluster.is_doubtful) {
    TorchrunCheck(call, trace, draft).run(start.launcher_options);
  }
}

}  // namespace trainplan::shell
