#include "plan/init/starter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "check/code/code.hpp"
#include "flags/handles.hpp"
#include "input/command_words.hpp"
#include "job/traits.hpp"
#include "plan/fit/fit.hpp"
#include "plan/init/first_flags.hpp"
#include "plan/memory/budget.hpp"
#include "plan/model/parameters.hpp"

namespace trainplan::init {
namespace {

using shape::Field;

constexpr std::int64_t k_usual_sequence = 4096;
constexpr std::int64_t k_most_nodes_tried = 1024;
/// A 16-bit weight, its gradient in 32 bits, and Adam's three values.
constexpr double k_state_bytes_per_parameter = 18;
/// So many that one of them suits the converter.
constexpr std::size_t k_proposals_for_converter = 20;

void refuse_unknown_family(const shape::ModelConfig& model) {
  if (model.family != nullptr) {
    return;
  }
  std::vector<std::string> types;
  for (const shape::Family& family : shape::all_families()) {
    types.emplace_back(family.type);
  }
  throw Error(fmt::format("{}: the model type '{}' is not known, so flags for it would be a guess; init knows {}",
                          model.path, abridged(model.type), join_prose(types, "and")));
}

std::string first_error_in(const Checked& checked) {
  const auto error = std::ranges::find(checked.diagnostics, Severity::error, &Diagnostic::severity);
  return error == checked.diagnostics.end() ? "" : fmt::format("{} [{}]", error->message, error->rule->name);
}

class Writer {
public:
  explicit Writer(const Request& request)
      : m_request(request),
        m_model(*request.model),
        m_options{.stack = request.stack->label(), .model = request.model, .library = std::make_shared<CodeLibrary>()},
        m_setup(m_options.setups->get(*request.stack)),
        m_given_words(words_from_command_line(request.job_flags, m_sources)),
        m_given(parse_arguments(m_given_words, m_setup->flags())) {
    for (const Diagnostic& fault : m_given.diagnostics) {
      if (fault.severity == Severity::error) {
        throw Error("in the flags after `--`: " + fault.message);
      }
    }
    // Some releases have no flag for the vocabulary, and the tokenizer's files need not be here.
    m_options.tokenizer_size = m_model.shape.value(Field::vocabulary).integer();
    if (!request.is_from_scratch && (request.needs_converter || traits_of(*request.stack).runs_on_npus)) {
      m_converter = converter_for(*request.stack, m_model);
    }
  }

  Outcome write() {
    const Cluster& cluster = m_request.cluster;
    std::int64_t per_node = cluster.devices_per_node.value_or(
      m_request.device.chip_on(*m_request.stack).devices_per_node);
    if (!cluster.world_size) {
      return cluster.nodes ? on_cluster(*cluster.nodes, per_node) : on_fewest_nodes(per_node);
    }
    per_node = cluster.nodes ? *cluster.world_size / *cluster.nodes : per_node;
    while (*cluster.world_size % per_node != 0) {
      --per_node;
    }
    return on_cluster(*cluster.world_size / per_node, per_node);
  }

private:
  Starter first_draft(std::int64_t nodes, std::int64_t per_node) const {
    Starter starter{.setup = m_setup, .draft = Draft(m_setup->flags()), .nodes = nodes, .devices_per_node = per_node};
    const Value& length = m_given.values[flag::seq_length.index];
    const Purpose purpose{nodes * per_node,
                          length.is_none()
                            ? std::min(k_usual_sequence, m_model.shape.value(Field::longest_sequence).integer())
                            : length.integer(),
                          m_request.is_from_scratch};
    starter.left_out = add_model_flags(starter.draft, m_model, purpose);
    add_training_flags(starter.draft, m_model, purpose);
    for (const Flag unknown : m_converter ? m_converter->unknown_flags() : std::vector<Flag>()) {
      starter.draft.set(Part::layout, {unknown, Value()});
    }
    for (const Occurrence& given : m_given.occurrences) {
      starter.draft.fix(given);
    }
    if (traits_of(*m_request.stack).runs_on_npus) {
      starter.env.emplace_back("PYTORCH_NPU_ALLOC_CONF", "expandable_segments:True");
    }
    return starter;
  }

  fit::Request search_request() const {
    fit::Request request{.device = m_request.device,
                         .kept = m_converter ? m_converter->unknown_flags() : std::vector<Flag>(),
                         .count = m_converter && m_model.shape.has(Field::experts) ? k_proposals_for_converter : 1};
    for (const Occurrence& given : m_given.occurrences) {
      request.kept.push_back(given.spec->flag);
    }
    return request;
  }

  Launch launch_of(const Starter& starter) {
    Launch launch{.argv = words_from_command_line(starter.draft.words(), m_sources),
                  .cluster = {.world_size = starter.nodes * starter.devices_per_node,
                              .nodes = starter.nodes,
                              .devices_per_node = starter.devices_per_node}};
    for (const auto& [name, value] : starter.env) {
      launch.env.push_back({name, {.text = value}});
    }
    return launch;
  }

  /// 0 if the model cannot be counted, which the search then says.
  double training_state_bytes() {
    const Launch launch = launch_of(first_draft(1, 1));
    const Checked checked = check_launch(launch, m_options);
    Reader c(checked.resolution);
    const auto whole = decided([&] {
                         return count_whole_model(checked.resolution, place_layers(c));
                       }).value_or(std::nullopt);
    return whole ? k_state_bytes_per_parameter * static_cast<double>(whole->total) : 0;
  }

  /// Fewer devices than hold the optimizer's state would only do by swapping it to the host.
  Outcome on_fewest_nodes(std::int64_t per_node) {
    const double least = training_state_bytes() / static_cast<double>(m_request.device.memory_bytes) /
                         static_cast<double>(per_node);
    const std::int64_t most = std::min(k_most_nodes_tried, limits::k_world_size / per_node);
    for (std::int64_t nodes = 1;; nodes *= 2) {
      const bool is_last = 2 * nodes > most;
      if (static_cast<double>(nodes) >= least || is_last) {
        if (Outcome outcome = on_cluster(nodes, per_node); outcome.starter || is_last) {
          return outcome;
        }
      }
    }
  }

  Outcome on_cluster(std::int64_t nodes, std::int64_t per_node) {
    Starter starter = first_draft(nodes, per_node);
    const Launch launch = launch_of(starter);
    const Checked checked = check_launch(launch, m_options);
    const fit::Result result = fit::search(checked, m_options, search_request());
    if (result.has_lasting_error) {
      throw Error(fmt::format("{} {} cannot run this job: {}", m_request.stack->title, m_request.stack->version,
                              first_error_in(checked)));
    }
    if (result.proposals.empty()) {
      return {.obstacle = why_nothing_fits(result, nodes * per_node)};
    }
    const auto convertible = std::ranges::find_if(result.proposals, [&](const fit::Proposal& proposal) {
      Reader job(proposal.checked.resolution);
      return m_converter && m_converter->writes(job);
    });
    const fit::Proposal& best = convertible == result.proposals.end() ? result.proposals.front() : *convertible;
    starter.converter = convertible == result.proposals.end() ? std::nullopt : m_converter;
    starter.draft.set(Part::layout, best.edits);
    if (const Value& slots = best.checked.resolution.parsed(flag::num_layers);
        starter.draft.find(flag::noop_layers) != nullptr) {
      starter.draft.set(Part::model, {flag::num_layers, slots},
                        fmt::format("the model's {}, and the noop layers that even out the stages",
                                    m_model.shape.value(Field::layers).integer()));
    }
    starter.figures = best.figures;
    for (const Variable& needed : best.checked.missing_env()) {
      starter.env.emplace_back(needed.name, needed.value.text);
    }
    return {std::move(starter)};
  }

  static std::string why_nothing_fits(const fit::Result& result, std::int64_t world_size) {
    const std::string devices = counted(world_size, "device");
    if (result.closest) {
      return fmt::format("no layout fits on {}: the closest needs {} more on each", devices,
                         format_bytes(static_cast<double>(result.closest->figures.excess_bytes())));
    }
    return fmt::format(
      "no layout is valid on {}{}", devices,
      result.obstacles.empty() ? "" : fmt::format(", mostly for {}", result.obstacles.front().rule->name));
  }

  const Request& m_request;
  const shape::ModelConfig& m_model;
  CheckOptions m_options;
  std::shared_ptr<const Setup> m_setup;
  Sources m_sources;
  std::vector<Word> m_given_words;
  Arguments m_given;
  std::optional<Converter> m_converter;
};

}  // namespace

Outcome write_starter(const Request& request) {
  refuse_unknown_family(*request.model);
  return Writer(request).write();
}

}  // namespace trainplan::init
