#include <algorithm>

#include "report/common/numbers.hpp"
#include "report/plan/html/sections.hpp"

namespace trainplan::html {
namespace {

/// Up to this many nodes get a row each. With more, a row also stands for the nodes after it that hold the same stages.
constexpr std::size_t k_nodes_listed_singly = 16;
constexpr std::size_t k_most_node_rows = 64;
constexpr std::size_t k_most_devices_in_row = 32;

/// Each rank's place within its group of one kind.
struct Places {
  std::string_view kind;
  std::vector<std::int32_t> of_rank;
};

Places places_in(const RankGroups& groups, std::size_t world_size) {
  Places places{groups.kind, std::vector<std::int32_t>(world_size)};
  for (std::size_t index = 0; index < groups.size(); ++index) {
    std::int32_t place = 0;
    for (const std::int32_t rank : groups[index]) {
      places.of_rank.at(static_cast<std::size_t>(rank)) = place++;
    }
  }
  return places;
}

std::string range_of(std::size_t first, std::size_t count) {
  return as_range(static_cast<std::int64_t>(first), static_cast<std::int64_t>(first + count - 1));
}

class RankMap {
public:
  explicit RankMap(const Plan& plan)
      : m_nodes(static_cast<std::size_t>(plan.launch->nodes)),
        m_node_size(static_cast<std::size_t>(plan.launch->devices_per_node)) {
    for (const RankGroups& groups : *plan.groups) {
      if (groups.ranks.size() > groups.size() && (groups.kind != "expert_dp" || plan.parallel.ep > 1)) {
        m_places.push_back(places_in(groups, m_nodes * m_node_size));
      }
    }
  }

  std::string draw() const {
    std::string rows;
    std::size_t node = 0;
    for (std::size_t row = 0; node < m_nodes && row < k_most_node_rows; ++row) {
      std::size_t alike = 0;
      while (m_nodes > k_nodes_listed_singly && node + alike + 1 < m_nodes && holds_same(node, node + alike + 1)) {
        ++alike;
      }
      rows += node_row(node, alike);
      node += alike + 1;
    }
    return fmt::format(
      R"(<div class="scroll"><table class="ranks">{}</table></div><p class="soft">{}Each stage has a colour{}. )"
      "Point at a rank for its place in each group.</p>",
      rows, node < m_nodes ? fmt::format("Nodes {} are left out. ", range_of(node, m_nodes - node)) : "",
      places("tp") != nullptr ? ", and gaps set tensor-parallel groups apart" : "");
  }

private:
  const Places* places(std::string_view kind) const {
    const auto found = std::ranges::find(m_places, kind, &Places::kind);
    return found == m_places.end() ? nullptr : &*found;
  }

  std::int32_t stage_of(std::size_t rank) const {
    const Places* pipeline = places("pp");
    return pipeline == nullptr ? 0 : pipeline->of_rank[rank];
  }

  bool holds_same(std::size_t node, std::size_t other) const {
    const Places* pipeline = places("pp");
    const auto stages = [&](std::size_t one) {
      return std::span(pipeline->of_rank).subspan(one * m_node_size, m_node_size);
    };
    return pipeline == nullptr || std::ranges::equal(stages(node), stages(other));
  }

  std::string rank_cell(std::size_t rank) const {
    std::string title = fmt::format("rank {}", rank);
    for (const Places& one : m_places) {
      title += fmt::format(", {} {}", one.kind, one.of_rank[rank]);
    }
    const Places* tensor = places("tp");
    const bool starts_group = tensor != nullptr && tensor->of_rank[rank] == 0 && rank % m_node_size != 0;
    // Steps of the golden angle keep neighbours apart, however many stages there are.
    return fmt::format(R"(<i{} style="--hue:{}" title="{}">{}</i>)", starts_group ? R"( class="next")" : "",
                       (215 + 137 * stage_of(rank)) % 360, title, rank);
  }

  std::string node_row(std::size_t node, std::size_t alike) const {
    const std::size_t first = node * m_node_size;
    std::string cells;
    for (std::size_t rank = first; rank < first + std::min(m_node_size, k_most_devices_in_row); ++rank) {
      cells += rank_cell(rank);
    }
    if (m_node_size > k_most_devices_in_row) {
      cells += fmt::format("<small>... {}</small>", first + m_node_size - 1);
    }
    std::int32_t lowest = stage_of(first);
    std::int32_t highest = lowest;
    for (std::size_t rank = first; rank < first + m_node_size; ++rank) {
      lowest = std::min(lowest, stage_of(rank));
      highest = std::max(highest, stage_of(rank));
    }
    // With the pipeline as an inner dimension, a node can hold the last stages and then the first.
    const bool wraps_round = stage_of(first) > stage_of(first + m_node_size - 1);
    const std::string stages = wraps_round
                                 ? "several stages"
                                 : fmt::format("stage{} {}", lowest < highest ? "s" : "", as_range(lowest, highest));
    const std::string others = alike == 0 ? ""
                                          : fmt::format("likewise node{} {}, with ranks {}", alike > 1 ? "s" : "",
                                                        range_of(node + 1, alike),
                                                        range_of(first + m_node_size, alike * m_node_size));
    return fmt::format("<tr><th>node {}<td><div class=\"cells\">{}</div><td>{}<td><small>{}</small>\n", node, cells,
                       stages, others);
  }

  std::size_t m_nodes;
  std::size_t m_node_size;
  /// Only the kinds that split anything.
  std::vector<Places> m_places;
};

}  // namespace

std::string rank_map(const Plan& plan) {
  return plan.launch && plan.groups ? RankMap(plan).draw() : "";
}

}  // namespace trainplan::html
