#include "rules/mindspeed/pipeline/layer_lists.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/value.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_decimal_digits = "0123456789";

class MatrixReader {
public:
  explicit MatrixReader(std::string_view text) : m_rest(text) {}

  /// The items up to the next unmatched `]`, or to the end.
  std::optional<Value::List> read_items(int depth) {
    if (depth > limits::k_nesting_depth) {
      return std::nullopt;
    }
    Value::List items;
    for (std::string_view token = next_token(); !token.empty() && token != "]"; token = next_token()) {
      if (!(token == "*" ? repeat_last(items) : append(items, token, depth))) {
        return std::nullopt;
      }
    }
    return items;
  }

private:
  std::string_view next_token() {
    m_rest.remove_prefix(std::min(m_rest.find_first_of("0123456789*[]"), m_rest.size()));
    const std::string_view token = m_rest.substr(0,
                                                 std::max<std::size_t>(m_rest.find_first_not_of(k_decimal_digits), 1));
    m_rest.remove_prefix(token.size());
    return token;
  }

  bool append(Value::List& items, std::string_view token, int depth) {
    if (token == "[") {
      std::optional<Value::List> inner = read_items(depth + 1);
      if (!inner) {
        return false;
      }
      items.emplace_back(std::move(*inner));
    } else if (const auto number = parse_python_int(token)) {
      items.emplace_back(*number);
    } else {
      return false;
    }
    return --m_budget >= 0;
  }

  bool repeat_last(Value::List& items) {
    const auto times = parse_python_int(next_token());
    if (!times || items.empty() || *times > m_budget) {
      return false;
    }
    m_budget -= *times;
    const Value last = items.back();
    items.resize(items.size() - 1 + static_cast<std::size_t>(*times), last);
    return true;
  }

  std::string_view m_rest;
  std::int64_t m_budget = limits::k_list_items;
};

/// The slots of a CPython set, with -1 for a free one. A small integer is its own hash.
using SetSlots = std::vector<std::int64_t>;

/// Whether the number was new.
bool add_to_set(SetSlots& slots, std::int64_t number) {
  constexpr std::size_t k_linear_probes = 9;
  const std::size_t mask = slots.size() - 1;
  auto perturbation = static_cast<std::size_t>(number);
  for (std::size_t start = perturbation & mask;; start = (start * 5 + 1 + perturbation) & mask) {
    const std::size_t last = start + k_linear_probes <= mask ? start + k_linear_probes : start;
    for (std::size_t slot = start; slot <= last; ++slot) {
      if (slots[slot] < 0 || slots[slot] == number) {
        return std::exchange(slots[slot], number) < 0;
      }
    }
    perturbation >>= 5U;
  }
}

SetSlots grown(const SetSlots& slots, std::size_t used) {
  std::size_t size = slots.size();
  while (size <= used * 4) {
    size *= 2;
  }
  SetSlots larger(size, -1);
  for (const std::int64_t number : slots) {
    if (number >= 0) {
      add_to_set(larger, number);
    }
  }
  return larger;
}

}  // namespace

std::optional<std::vector<Int>> parse_noop_layers(std::string_view text) {
  std::vector<Int> layers;
  for (const std::string_view entry : split(text, ',')) {
    if (!is_python_int(entry) || entry.find_first_of("+-_ \t\n\r\f\v") != std::string_view::npos) {
      return std::nullopt;
    }
    layers.emplace_back(parse_python_int(entry).value_or(std::numeric_limits<std::int64_t>::max()));
  }
  return layers;
}

std::optional<std::vector<Int>> parse_layer_counts(std::string_view text) {
  std::vector<Int> counts;
  for (const std::string_view entry : split(text, ',')) {
    const auto count = parse_python_int(entry);
    if (!count) {
      return std::nullopt;
    }
    counts.emplace_back(*count);
  }
  return counts;
}

std::string with_commas(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace_if(spaced, [](char c) { return contains(",;[]", {&c, 1}); }, ' ');
  const std::vector<std::string_view> entries = split_words(spaced);
  return join(std::vector<std::string>(entries.begin(), entries.end()), ",");
}

std::optional<LayerMatrix> parse_layer_matrix(std::string_view text) {
  const std::optional<Value::List> items = MatrixReader(text).read_items(0);
  if (!items || items->empty() || items->front().type() != Value::Type::list) {
    return std::nullopt;
  }
  LayerMatrix matrix;
  std::int64_t cells = 0;
  for (const Value& row : items->front().list()) {
    if (row.type() != Value::Type::list) {
      return std::nullopt;
    }
    std::vector<Int>& counts = matrix.emplace_back();
    for (const Value& cell : row.list()) {
      if (cell.type() != Value::Type::integer || ++cells > limits::k_list_items) {
        return std::nullopt;
      }
      counts.emplace_back(cell.integer());
    }
  }
  return matrix;
}

Int first_of_python_set(const std::vector<Int>& numbers) {
  SetSlots slots(8, -1);
  std::size_t used = 0;
  for (const Int number : numbers) {
    if (add_to_set(slots, number.value()) && ++used * 5 >= (slots.size() - 1) * 3) {
      slots = grown(slots, used);
    }
  }
  const auto first = std::ranges::find_if(slots, [](std::int64_t number) { return number >= 0; });
  return first == slots.end() ? -1 : *first;
}

Int sum_of(const std::vector<Int>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), Int(0));
}

}  // namespace trainplan
