#include "base/plan_schema.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "report/common/memory_json.hpp"
#include "report/common/redactor.hpp"
#include "report/common/step_json.hpp"
#include "report/common/value_json.hpp"
#include "report/findings/formats.hpp"
#include "report/plan/arguments.hpp"
#include "report/plan/formats.hpp"
#include "report/plan/node_script_text.hpp"

namespace trainplan {
namespace {

constexpr auto k_compact = JsonWriter::Layout::compact;

class PlanWriter {
public:
  PlanWriter(const Plan& plan, const ConfigReport& report)
      : m_plan(plan), m_report(report), m_state(plan.checked->resolution), m_redactor(*plan.checked->job->launch) {}

  std::string write() {
    m_json.begin_object().field("schema_version", k_plan_schema_version).field("stack", m_report.stack->name);
    m_json.field("stack_version", m_report.stack->version).field("starts_on_stock", m_plan.checked->starts_on_stock);
    write_code_in_use(m_json, m_report);
    m_json.field("world_size", m_report.world_size);
    write_parameters();
    write_parallel();
    write_stages();
    write_device();
    write_step(m_json.key("step"), m_plan.step);
    m_json.key("features").begin_array(k_compact);
    for (const FeatureId feature : m_state.installed) {
      m_json.value(name_of(feature));
    }
    m_json.end_array();
    m_json.key("optimizer").begin_object(k_compact).key("class");
    write_value(m_state.values[flag::optimizer_class.index]);
    m_json.end_object().field("requires", m_state.requirements);
    write_data();
    write_launch();
    write_rewrites();
    write_remarks();
    write_findings(m_json, m_report.findings);
    write_arguments();
    write_groups();
    write_patches();
    return m_json.end_object().finish();
  }

private:
  void write_value(const Value& value) { trainplan::write_value(m_json, value, &m_redactor); }

  void write_arguments() {
    m_json.key("args").begin_object();
    for (const NamedValue& argument : printed_arguments(m_state)) {
      m_json.key(argument.name);
      // A fork may take a password as a number.
      const bool is_secret_number = argument.value->type() == Value::Type::integer &&
                                    is_secret("--" + std::string(argument.name), argument.value->to_string());
      write_value(is_secret_number ? Value(argument.value->to_string()) : *argument.value);
    }
    m_json.end_object();
  }

  void write_parameters() {
    const std::optional<WholeParameters>& whole = m_plan.parameters;
    m_json.field("total_parameters", whole ? std::optional(whole->total) : std::nullopt);
    m_json.field("active_parameters", whole ? std::optional(whole->active) : std::nullopt);
  }

  void write_parallel() {
    const ParallelSizes& sizes = m_plan.parallel;
    m_json.key("parallel").begin_object(k_compact).field("tp", sizes.tp).field("cp", sizes.cp).field("pp", sizes.pp);
    m_json.field("vpp", sizes.vpp).field("dp", sizes.dp).field("ep", sizes.ep).field("etp", sizes.etp);
    m_json.field("tp_x", sizes.tp_x)
      .field("tp_y", sizes.tp_y)
      .field("num_microbatches", sizes.num_microbatches)
      .end_object();
  }

  void write_data() {
    m_json.key("data");
    if (!m_plan.epochs) {
      m_json.null();
      return;
    }
    const training_data::Epochs& epochs = *m_plan.epochs;
    m_json.begin_object(k_compact).field("documents", epochs.documents).field("tokens", epochs.tokens);
    m_json.field("epochs", epochs.overall).field("most_epochs", epochs.most).key("most_repeated");
    write_value(epochs.most_repeated.empty() ? Value() : Value(epochs.most_repeated));
    m_json.end_object();
  }

  void write_groups() {
    m_json.key("groups");
    if (!m_plan.groups) {
      m_json.null();
      return;
    }
    m_json.begin_object();
    for (const RankGroups& groups : *m_plan.groups) {
      m_json.key(groups.kind).begin_array(k_compact);
      for (std::size_t index = 0; index < groups.size(); ++index) {
        m_json.begin_array();
        for (const std::int32_t rank : groups[index]) {
          m_json.value(rank);
        }
        m_json.end_array();
      }
      m_json.end_array();
    }
    m_json.end_object();
  }

  void write_chunk(const Chunk& chunk) {
    m_json.begin_object(k_compact).field("vpp_rank", chunk.place.vpp_rank.value()).field("layers", chunk.layers);
    m_json.field("noop", chunk.noop).field("swap", chunk.swap).field("prefetch", chunk.swap);
    m_json.field("recompute", chunk.recompute ? std::optional(chunk.recompute->layers) : std::nullopt);
    const bool has_scope = chunk.recompute && !chunk.recompute->scope.empty();
    m_json.field("recompute_scope", has_scope ? std::optional(chunk.recompute->scope) : std::nullopt);
    m_json.field("compress", chunk.compress).end_object();
  }

  void write_policy_lists(std::string_view key, const std::vector<std::vector<std::int64_t>>& lists) {
    m_json.key(key).begin_array(k_compact);
    for (const auto& list : lists) {
      m_json.begin_array();
      for (const std::int64_t index : list) {
        m_json.value(index == SwapPolicy::k_gap ? "" : std::to_string(index));
      }
      m_json.end_array();
    }
    m_json.end_array();
  }

  void write_policy(const SwapPolicy& policy) {
    m_json.key("swap_policy").begin_object();
    write_policy_lists("swap", policy.swap);
    write_policy_lists("prefetch", policy.swap);
    write_policy_lists("recompute", policy.recompute);
    m_json.field("interval", 0)
      .field("num_prefetch", policy.num_prefetch)
      .field("noop_layers", policy.noop_layers)
      .end_object();
  }

  void write_bare_stages() {
    const std::vector<SwapPolicy>& policies = m_plan.bare_swap_policies;
    if (policies.empty()) {
      m_json.null();
      return;
    }
    m_json.begin_array();
    for (const SwapPolicy& policy : policies) {
      m_json.begin_object().field("pp_rank", &policy - policies.data()).key("parameters").null().key("chunks").null();
      write_policy(policy);
      m_json.key("memory").null().end_object();
    }
    m_json.end_array();
  }

  void write_stages() {
    m_json.key("stages");
    if (!m_plan.stages) {
      write_bare_stages();
      return;
    }
    m_json.begin_array();
    for (const Stage& stage : *m_plan.stages) {
      m_json.begin_object().field("pp_rank", &stage - m_plan.stages->data()).field("parameters", stage.parameters);
      m_json.key("chunks").begin_array();
      for (const Chunk& chunk : stage.chunks) {
        write_chunk(chunk);
      }
      m_json.end_array();
      if (stage.swap_policy) {
        write_policy(*stage.swap_policy);
      }
      write_memory(m_json.key("memory"), stage.memory, m_plan.budget);
      m_json.end_object();
    }
    m_json.end_array();
  }

  void write_device() {
    write_budget(m_json.key("device"), m_plan.budget);
    m_json.field("not_modelled", m_plan.not_modelled);
  }

  void write_patches() {
    m_json.key("patches").begin_array();
    for (const Patch& patch : m_state.patches) {
      m_json.begin_object(k_compact).field("feature", name_of(patch.feature)).field("target", patch.target);
      // A stub that only lets an import succeed has no name.
      m_json.field("replacement", patch.replacement.empty() ? std::nullopt : std::optional(patch.replacement));
      m_json.end_object();
    }
    m_json.end_array();
  }

  void write_rewrites() {
    m_json.key("rewrites").begin_array();
    for (const Rewritten* rewrite : notable_rewrites(m_state)) {
      m_json.begin_object(k_compact).field("flag", m_state.job->setup->flags().spelling_of(rewrite->flag)).key("from");
      write_value(m_state.parsed(rewrite->flag));
      m_json.key("to");
      write_value(rewrite->after);
      m_json.field("because", rewrite->step->info.why).end_object();
    }
    m_json.end_array();
  }

  void write_remarks() {
    m_json.key("remarks").begin_array();
    for (const std::string& remark : m_plan.remarks) {
      m_json.value(m_redactor.message(remark));
    }
    m_json.end_array();
  }

  void write_launch() {
    m_json.key("launch");
    if (!m_plan.launch) {
      m_json.null();
      return;
    }
    const LaunchCommand& command = *m_plan.launch;
    m_json.begin_object().key("env").begin_object();
    for (const auto& [name, value] : command.env) {
      m_json.field(name, m_redactor.text(value));
    }
    const NodeScriptText text = text_of(command.script, m_redactor);
    std::set<std::string> inherited = text.secrets;
    inherited.insert(command.inherit_env.begin(), command.inherit_env.end());
    m_json.end_object().field("inherit_env", std::vector(inherited.begin(), inherited.end()));
    m_json.field("nodes", command.nodes).field("devices_per_node", command.devices_per_node);
    m_json.field("launcher", launcher_words(command.script, text))
      .field("node_rank_option", command.script.rank_option);
    m_json.field("entry", m_redactor.text(command.entry));
    write_job_words(command);
    m_json.key("launcher_settings").begin_object(k_compact);
    for (const auto& [name, value] : command.launcher_settings) {
      m_json.field(name, m_redactor.message(value));
    }
    const auto text_or_null = [](const std::string& any) { return any.empty() ? std::nullopt : std::optional(any); };
    m_json.end_object().field("setup", text.setup).field("script", text_or_null(text.script));
    m_json.field("refusal", text_or_null(text.refusal)).end_object();
  }

  /// The set-up is a part of them, so that a program which knows only these words still starts the same job.
  std::optional<std::vector<std::string>> launcher_words(const NodeScript& script, const NodeScriptText& text) const {
    if (!script.launcher || text.setup.size() != script.setup.size()) {
      return std::nullopt;
    }
    std::vector<std::string> words;
    if (!text.setup.empty()) {
      const std::string code = "trainplan_command=(\"$@\"); set --\n" + join(text.setup, "\n") +
                               "\nexec \"${trainplan_command[@]}\"";
      words = {"bash", "-c", code, m_redactor.text(script.bash_name.value_or("bash"))};
    }
    for (const std::string& word : *script.launcher) {
      words.push_back(m_redactor.text(word));
    }
    return words;
  }

  void write_job_words(const LaunchCommand& command) {
    std::vector<std::optional<std::string>> argv = m_report.argv;
    std::vector<std::string> unknown;
    for (std::size_t index = 0; index < argv.size(); ++index) {
      if (!argv[index]) {
        unknown.push_back(m_redactor.text(m_plan.checked->job->launch->argv[index].text));
      } else if (command.follows_rank[index]) {
        argv[index].reset();
      }
    }
    m_json.field("argv", argv).field("unknown_words", unknown);
  }

  const Plan& m_plan;
  const ConfigReport& m_report;
  const Resolution& m_state;
  Redactor m_redactor;
  JsonWriter m_json;
};

}  // namespace

std::string plan_as_json(const Plan& plan, const ConfigReport& report) {
  return PlanWriter(plan, report).write();
}

}  // namespace trainplan
