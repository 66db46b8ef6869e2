#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "base/ascii.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

/// How often a word has each character. Characters that share a cell only make fewer seem missing.
using CharacterCounts = std::array<std::int16_t, 32>;

std::int16_t& count_of(CharacterCounts& counts, char c) {
  return counts[static_cast<unsigned char>(c) % counts.size()];
}

/// How many of the text's characters the counted word cannot supply.
std::size_t count_missing(std::string_view text, CharacterCounts counts) {
  std::size_t missing = 0;
  for (const char c : text) {
    missing += --count_of(counts, c) < 0 ? 1 : 0;
  }
  return missing;
}

/// Insertions, deletions, substitutions and swaps of neighbours. It gives up at `limit`.
std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t limit) {
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> above(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(above.begin(), above.end(), std::size_t{0});
  for (std::size_t i = 1; i <= a.size(); ++i) {
    // Cells further from the diagonal hold at least the limit.
    const std::size_t first = i > limit ? i - limit : 1;
    const std::size_t last = std::min(b.size(), i + limit);
    std::ranges::fill(row, limit);
    row[0] = i;
    std::size_t least = i;
    for (std::size_t j = first; j <= last; ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
      least = std::min(least, row[j]);
    }
    if (least >= limit) {
      return limit;
    }
    older.swap(above);
    above.swap(row);
  }
  return above.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  while (!text.empty() && is_white_space(text.front())) {
    text.remove_prefix(1);
  }
  while (!text.empty() && is_white_space(text.back())) {
    text.remove_suffix(1);
  }
  return text;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

bool is_one_of(std::string_view word, std::string_view list) {
  if (word.empty()) {
    return false;
  }
  for (auto at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) {
      return word.find(' ') == std::string_view::npos;
    }
  }
  return false;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t end = 0; end < text.size(); ++end) {
    const std::size_t start = end;
    while (end < text.size() && !is_white_space(text[end])) {
      ++end;
    }
    if (end > start) {
      words.push_back(text.substr(start, end - start));
    }
  }
  return words;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string out;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    out.append(i == 0 ? "" : separator).append(parts[i]);
  }
  return out;
}

std::string join_prose(std::span<const std::string> parts, std::string_view conjunction) {
  if (parts.size() < 2) {
    return join(parts, "");
  }
  return join(parts.first(parts.size() - 1), ", ").append(" ").append(conjunction).append(" ").append(parts.back());
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (auto at = text.find(from); !from.empty() && at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return out.append(text);
}

std::string to_lower(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    c = to_lower(c);
  }
  return out;
}

std::string counted(long long count, std::string_view noun) {
  const bool takes_es = noun.ends_with("ch") || noun.ends_with('s') || noun.ends_with('x');
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : takes_es ? "es" : "s");
}

std::string abridged(std::string_view text, std::size_t most_characters) {
  std::string_view rest = text;
  for (std::size_t i = 0; i < most_characters && !rest.empty(); ++i) {
    pop_character(rest);
  }
  return std::string(text.substr(0, text.size() - rest.size())).append(rest.empty() ? "" : "...");
}

std::string shell_quote(std::string_view word) {
  constexpr std::string_view k_plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
  if (!word.empty() && word.find_first_not_of(k_plain) == std::string_view::npos) {
    return std::string(word);
  }
  return std::string("'").append(replace_all(word, "'", "'\\''")).append("'");
}

std::string_view file_name_of(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates) {
  std::string_view best;
  CharacterCounts ours{};
  for (const char c : word) {
    ++count_of(ours, c);
  }
  std::size_t limit = std::clamp<std::size_t>(word.size() / 4, 1, 4) + 1;
  for (const std::string_view candidate : candidates) {
    if (std::max(word.size(), candidate.size()) - std::min(word.size(), candidate.size()) >= limit) {
      continue;
    }
    // Each character that the word lacks takes an edit, and so does each by which it is longer.
    if (count_missing(candidate, ours) + word.size() - std::min(word.size(), candidate.size()) >= limit) {
      continue;
    }
    if (const std::size_t distance = edit_distance(word, candidate, limit); distance < limit) {
      limit = distance;
      best = candidate;
    }
  }
  return best;
}

}  // namespace trainplan
