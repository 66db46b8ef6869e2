#include "verify/session.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "verify/checks/compressed.hpp"
#include "verify/consistency/consistency.hpp"
#include "verify/run/capacity.hpp"

namespace trainplan::verify {
namespace {

/// What stands behind a name in the plan's `requires`.
struct Probe {
  std::string_view name;
  Ability ability;
  std::string_view function;
};

std::array<Probe, 4> probes_for(const Hardware& hardware) {
  return {{
    {"npu_hans_encode", Ability::hans, "aclnnHansEncode"},
    {"npu_hans_decode", Ability::hans, "aclnnHansDecode"},
    {"empty_with_swapped_memory", Ability::mapped_memory, "aclrtHostRegister"},
    {"npu_apply_adam_w", Ability::adamw,
     hardware.is_ascend_950() ? "aclnnApplyAdamW" : "aclopCompileAndExecute, which runs the ApplyAdamW operator"},
  }};
}

/// Reading, compressing and comparing a dump holds about this many copies of it.
constexpr double k_tensor_copies = 8;

std::size_t most_tensor_bytes() {
  const double format_limit = as_real(hans::k_most_elements * sizeof(float));
  return static_cast<std::size_t>(std::min(format_limit, available_host_bytes().value_or(HUGE_VAL) / k_tensor_copies));
}

}  // namespace

Session::Session(Options options, Link* link)
    : m_options(std::move(options)), m_link(link), m_placement(link != nullptr ? link->placement() : Placement()) {
  m_report = {.source = m_options.source,
              .processes = m_placement.processes,
              .is_full_size = m_options.is_full_size || m_options.is_tensor,
              .is_tensor = m_options.is_tensor};
}

void Session::prepare() {
  std::string input;
  together([&] {
    // A launcher gives standard input to the first process only, and the other hosts need no copy of the plan.
    if (m_options.is_tensor || m_placement.index == 0) {
      input = read_file(m_options.path, m_options.is_tensor ? most_tensor_bytes() : limits::k_plan_bytes,
                        Pipes::allowed);
    }
    m_backend = open_backend(m_options.backend, m_placement);
    m_report.hardware = m_backend->hardware();
  });
  if (m_link != nullptr) {
    const std::vector<std::string> backends = m_link->share(std::string(m_report.hardware.backend_name()));
    if (const auto other = std::ranges::adjacent_find(backends, std::not_equal_to()); other != backends.end()) {
      throw Error(fmt::format("rank 0 would use the {} back end and rank {} the {} one: choose with --backend", *other,
                              other + 1 - backends.begin(), other[1]));
    }
    if (!m_options.is_tensor) {
      input = m_link->share(input).front();
    }
  }
  together([&] {
    try {
      build_checks(input);
    } catch (const Error& error) {
      throw Error(fmt::format("cannot verify {}: {}", m_options.source, error.what()));
    }
    m_supervisor.emplace(m_backend, m_link, m_solo_ranks, m_options.backend.timeout_seconds);
    for (const Ability ability : m_required_abilities) {
      m_backend->require(ability);
    }
    for (const Suite& suite : m_suites) {
      require_resources(suite);
    }
  });
}

Report Session::run() {
  for (const Suite& suite : m_suites) {
    std::ranges::move(m_supervisor->run(suite), std::back_inserter(m_report.checks));
  }
  return m_report;
}

void Session::close() {
  if (m_backend) {
    std::exchange(m_backend, nullptr)->close();
  }
}

void Session::together(const std::function<void()>& step) {
  if (m_link == nullptr) {
    step();
    return;
  }
  std::string own;
  try {
    step();
  } catch (const Error& error) {
    own = error.what();
  } catch (const std::bad_alloc&) {
    own = "out of memory";
  }
  const std::vector<std::string> errors = m_link->share(own);
  for (std::size_t process = 0; process < errors.size(); ++process) {
    if (!errors[process].empty()) {
      throw Error(process == 0 ? errors[0] : fmt::format("rank {}: {}", process, errors[process]));
    }
  }
}

void Session::build_checks(const std::string& input) {
  const Hardware& hardware = m_backend->hardware();
  if (m_options.is_tensor) {
    m_suites.push_back(suite_for_tensor(parse_tensor(input, m_options.dtype),
                                        m_options.fixed_ratio.value_or(k_default_fixed_ratio), hardware));
    return;
  }
  const Plan plan(input);
  require_consistent(plan, input);
  m_suites = suites_for_plan({plan, hardware, m_options.is_full_size, m_link != nullptr, most_ranks()});
  probe_requirements(plan);
  // Every device that the job would use runs the checks that need no team.
  const PlanValue world_size = plan["world_size"];
  m_solo_ranks = std::clamp<std::size_t>(
    hardware.devices, 1, world_size.is_known() ? world_size.whole(1, limits::k_world_size) : limits::k_world_size);
}

void Session::probe_requirements(const Plan& plan) {
  const auto probes = probes_for(m_backend->hardware());
  for (const PlanValue& item : plan["requires"].items()) {
    if (!item.is_known()) {
      item.refuse("a string");
    }
    const auto* probe = std::ranges::find_if(probes,
                                             [&](const Probe& each) { return item.text().ends_with(each.name); });
    Requirement& requirement = m_report.requirements.emplace_back(Requirement{item.text()});
    if (probe == probes.end()) {
      requirement.detail = "it is no part of CANN's C interface";
    } else if (m_backend->hardware().kind == BackendKind::cpu) {
      requirement.state = Requirement::State::emulated;
      requirement.detail = "the job needs an NPU for it";
    } else {
      m_required_abilities.push_back(probe->ability);
      requirement.state = Requirement::State::found;
      requirement.detail = fmt::format("CANN has {}; torch_npu itself is not loaded", probe->function);
    }
  }
}

void Session::require_resources(const Suite& suite) {
  if (suite.team_size > most_ranks()) {
    const std::string need = fmt::format("{} needs {} ranks", suite.feature(), suite.team_size);
    throw Error(m_link != nullptr
                  ? fmt::format("{}, and the launcher started {}", need, most_ranks())
                  : fmt::format("{}, and this machine has {}: start one process for each device under mpirun or srun, "
                                "or use --backend cpu",
                                need, counted(static_cast<long long>(most_ranks()), "device")));
  }
  for (const Ability ability : suite.abilities) {
    m_backend->require(ability);
  }
  // On either back end, the reference for a product comes from OpenBLAS.
  if (std::ranges::count(suite.abilities, Ability::matmul) > 0) {
    reserve_product_memory();
  }
  try {
    require_room(suite, m_link != nullptr ? m_placement.processes_on_host : m_supervisor->ranks_for(suite),
                 m_backend->hardware(), available_host_bytes());
  } catch (const Error& error) {
    throw Error(fmt::format("{}{}", error.what(), m_options.is_full_size ? ": leave out --full-size" : ""));
  }
}

std::size_t Session::most_ranks() const {
  if (m_link != nullptr) {
    return m_placement.processes;
  }
  const Hardware& hardware = m_backend->hardware();
  return hardware.kind == BackendKind::cpu ? std::numeric_limits<std::size_t>::max() : hardware.devices;
}

}  // namespace trainplan::verify
