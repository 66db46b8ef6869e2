#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "input/node_variables.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/string_operations.hpp"
#include "input/shell/secret_flow.hpp"

namespace trainplan::shell {
namespace {

/// One ${...}: it looks the parameter up, applies the operation, and adds the result to a word.
class ParameterExpansion {
public:
  ParameterExpansion(Shell& shell, const Part& part, Pieces& pieces)
      : m_shell(shell),
        m_expansion(*part.expansion),
        m_span(part.span),
        m_is_quoted(part.is_quoted),
        m_place(shell.script->place(part.span)),
        m_pieces(pieces) {}

  void run() {
    const std::string_view operation = m_expansion.operation;
    if (m_expansion.prefix == '!' &&
        is_one_of(m_shell.script->view(m_span).substr(3 + m_expansion.name.size()), "@} *}")) {
      list_names();
      add_items();
      return;
    }
    look_up();
    const bool allows_unset = !operation.empty() && contains("-=+?", operation.substr(operation.size() - 1));
    if (m_shell.state.options.refuses_unset && !m_is_set && !m_is_list && !allows_unset && !is_always_set(m_name)) {
      // A node that lacks the variable stops here.
      m_shell.note(&Footprint::acts_outside);
    }
    if (m_expansion.prefix == '#') {
      set_scalar(length());
    } else if (allows_unset) {
      if (choose_default(operation)) {
        return;
      }
    } else if (operation == ":" && m_is_list) {
      slice_list();
    } else if (!operation.empty()) {
      for (Field& item : m_items) {
        item.text = apply_string_operation(m_shell, m_expansion, item.text, m_place);
      }
    }
    add_items();
  }

private:
  void set_scalar(Text text) {
    m_items.assign(1, {});
    m_items.front().text = std::move(text);
    m_is_list = false;
  }

  void set_unknown(const Unknown& cause) { set_scalar(m_shell.derive(cause, Unknown::Kind::block, m_place)); }

  /// ${!PREFIX@}
  void list_names() {
    m_is_list = true;
    m_is_joined = m_shell.script->view(m_span).ends_with("*}");
    m_shell.note(&Footprint::runs_unread_code);
    m_shell.budget.spend(m_shell.trace.slots.size() * Budget::k_node_bytes);
    for (const auto& [name, slot] : m_shell.trace.slots) {
      if (const Variable* variable = m_shell.find(name);
          name.starts_with(m_expansion.name) && variable != nullptr && !variable->items.empty()) {
        m_shell.budget.spend(name.size());
        m_items.push_back({Text(name, m_place)});
      }
    }
  }

  void look_up() {
    std::string name(m_expansion.name);
    std::optional<Text> subscript;
    if (m_expansion.subscript) {
      subscript = expand_text(m_shell, *m_expansion.subscript);
    }
    look_up(name, subscript);
    if (m_expansion.prefix != '!' || m_is_list) {
      return;
    }
    const Text target = m_items.front().text;
    if (target.unknown() != nullptr) {
      m_shell.note(&Footprint::runs_unread_code);
    }
    if (target.unknown() != nullptr || target.empty() || target.is_only_unset()) {
      return;
    }
    const std::size_t open = target.bytes().find('[');
    subscript = open == std::string_view::npos ? std::nullopt
                                               : std::optional(target.slice(open + 1, target.size() - 1));
    m_has_followed = true;
    look_up(target.slice(0, open).value(), subscript);
  }

  void look_up(std::string_view written, const std::optional<Text>& subscript) {
    const bool is_arguments = written == "@" || written == "*";
    const std::string_view name = m_shell.resolve(is_arguments ? "@" : written);
    if (const auto unused = m_shell.trace.unused_blocks.find(name); unused != m_shell.trace.unused_blocks.end()) {
      m_shell.trace.unused_blocks.erase(unused);
    }
    m_name = name;
    m_is_set = true;
    if (is_arguments || (subscript && (subscript->bytes() == "@" || subscript->bytes() == "*"))) {
      m_is_joined = is_arguments ? written == "*" : subscript->bytes() == "*";
      look_up_list();
    } else if (name == "#") {
      m_name = "@";
      look_up_list();
      set_scalar(length());
    } else if (name == "?") {
      const Status& status = m_shell.state.status;
      set_scalar(status.code ? Text(std::to_string(*status.code), m_place)
                             : m_shell.opaque("$?", Unknown::Kind::word, m_place));
    } else if (name == "BASH_SOURCE") {
      set_scalar(Text(m_shell.file->path, m_place));
    } else if (is_digits(name) && name != "0") {
      look_up_argument();
    } else if (const Variable* variable = m_shell.find(name); subscript && variable != nullptr) {
      const auto item = item_of(m_shell, name, *subscript, m_place);
      m_is_set = item.has_value();
      set_scalar(item.value_or(Text()));
    } else {
      set_scalar(m_shell.value_of(name, m_place));
      m_is_set = variable != nullptr ? !variable->items.empty() : is_known_to_be_set();
    }
    const bool is_block = std::ranges::any_of(m_items, [](const Field& item) { return holds_flag(item.text.bytes()); });
    if (!is_block && m_items.size() > 1) {
      std::erase_if(m_items, [](const Field& item) { return item.count == Field::Count::none; });
    }
    const Variable* source = m_shell.find(name);
    for (Field& item : m_items) {
      note_secret(name, source != nullptr && source->is_exported, item.text, m_shell.trace);
      item.text.mark_use(m_place, is_variable_name(name) ? name : "", is_block || m_items.size() > 1);
    }
  }

  bool is_known_to_be_set() const {
    const Unknown* unknown = m_items.front().text.unknown();
    return unknown != nullptr && unknown->kind == Unknown::Kind::word;
  }

  void look_up_list() {
    const Variable* variable = m_shell.find(m_name);
    m_items.clear();
    m_is_list = true;
    if (variable == nullptr) {
      Text absent = m_shell.absent(m_name, m_place);
      const auto count = absent.is_only_unset() ? Field::Count::none : Field::Count::any;
      m_items.push_back({std::move(absent), count});
      m_is_set = false;
      return;
    }
    m_shell.budget.spend(variable->weight());
    const bool wants_keys = m_expansion.prefix == '!' && !m_has_followed;
    for (const Item& item : variable->items) {
      if (!wants_keys || item.field.count == Field::Count::any) {
        m_items.push_back(item.field);
      } else if (item.field.count == Field::Count::one) {
        m_items.push_back({Text(variable->is_associative ? item.key : std::to_string(item.index), m_place)});
      }
    }
    m_is_set = !m_items.empty();
  }

  void look_up_argument() {
    const Variable& arguments = m_shell.arguments();
    const std::int64_t index = parse_python_int(m_name).value_or(INT32_MAX) - 1;
    m_shell.budget.spend(arguments.items.size() * sizeof(Item) / 16);
    const Item* open = arguments.first_open_item();
    const Item* item = arguments.find(index);
    const bool is_past_open = open != nullptr && open->index <= index;
    if (is_past_open && open->field.text.shown() != "$@") {
      set_unknown(*open->field.text.unknown());
    } else if (item != nullptr && !is_past_open) {
      m_shell.budget.spend(item->field.text.weight());
      set_scalar(item->field.text);
    } else {
      m_is_set = false;
      const bool was_lost = !arguments.items.empty() && arguments.items.back().field.count == Field::Count::none;
      set_scalar(arguments.is_inherited || is_past_open ? m_shell.absent(m_name, m_place)
                 : was_lost                             ? arguments.items.back().field.text
                                                        : Text());
    }
  }

  Text length() {
    std::size_t count = 0;
    for (const Field& item : m_items) {
      if (const Unknown* cause = item.text.unknown();
          cause != nullptr && (!m_is_list || item.count != Field::Count::one)) {
        return m_shell.derive(*cause, Unknown::Kind::word, m_place);
      }
      if (const Unknown* cause = item.text.unset();
          cause != nullptr && cause->is_expected && m_is_list && m_name != "@") {
        return m_shell.derive(*cause, Unknown::Kind::word, m_place);
      }
      m_shell.assume_empty(item.text);
      count += m_is_list ? (item.count == Field::Count::one ? 1 : 0) : count_characters(item.text.value());
    }
    if (m_name == "@" && m_shell.arguments().is_inherited) {
      m_shell.assume_empty("1");
    }
    return {std::to_string(count), m_place};
  }

  /// Whether the operand has taken the value's place.
  bool choose_default(std::string_view operation) {
    const char action = operation.back();
    const WordNode& operand = m_expansion.operands.front();
    const auto has_content = [](const Field& item) { return item.text.has_content(); };
    const bool is_present = m_is_set && (operation.size() == 1 || std::ranges::any_of(m_items, has_content));
    const Unknown* unknown = m_items.empty() ? nullptr : m_items.front().text.unknown();
    const bool is_input = !m_items.empty() && !m_is_set && !m_items.front().text.empty();
    if (unknown != nullptr && m_shell.is_for_any_node()) {
      set_unknown(*unknown);
      // The operand may be expanded too.
      expand_text(m_shell, operand);
      if (action == '=') {
        m_shell.assign(m_name, m_items.front().text);
      } else if (action == '?') {
        m_shell.note(&Footprint::acts_outside);
      }
      return false;
    }
    // An input that the script needs still takes a default that the script offers.
    if (!is_present && unknown != nullptr && (!is_input || action == '+')) {
      set_unknown(*unknown);
      return false;
    }
    if (action == '+') {
      if (is_input) {
        m_shell.assume_empty(m_items.front().text);
      }
      if (!is_present && !(m_is_list && m_items.empty())) {
        set_scalar({});
      }
      return is_present && add_operand(operand);
    }
    if (is_present || (is_input && action != '?' && shell_text(operand).empty())) {
      return false;
    }
    if (action == '?') {
      // The script stops unless the job supplies it.
      const Text absent = m_shell.absent(m_name, m_place);
      set_unknown(*absent.runs().front().unknown);
      m_shell.assign(m_name, m_items.front().text);
      return false;
    }
    if (is_input) {
      m_shell.trace.defaults.emplace_back(m_name, m_place);
    }
    if (action == '-') {
      return add_operand(operand);
    }
    m_shell.assign(m_name, expand_text(m_shell, operand));
    look_up(m_name, std::nullopt);
    return false;
  }

  std::string_view shell_text(const WordNode& word) const {
    const std::string_view text = m_shell.script->view(word.span);
    return text == "\"\"" || text == "''" ? "" : text;
  }

  bool add_operand(const WordNode& operand) {
    const std::size_t first = m_pieces.size();
    expand_word(m_shell, operand, m_pieces);
    for (Piece& piece : std::span(m_pieces).subspan(first)) {
      piece.kind = piece.kind == Piece::Kind::literal ? Piece::Kind::expanded : piece.kind;
    }
    if (m_is_quoted && operand.parts.empty()) {
      m_pieces.push_back({{}, Piece::Kind::quoted});
    }
    return true;
  }

  void slice_list() {
    std::erase_if(m_items, [](const Field& item) { return item.count == Field::Count::none; });
    if (m_name == "@") {
      m_items.insert(m_items.begin(), {m_shell.value_of("0", m_place)});
    }
    const auto open = std::ranges::find(m_items, Field::Count::any, &Field::count);
    const Slice slice = evaluate_slice(m_shell, m_expansion, m_items.size());
    if (const Unknown* cause = open != m_items.end() ? open->text.unknown() : slice.cause) {
      m_items = {{m_shell.derive(*cause, Unknown::Kind::block, m_place), Field::Count::any}};
      return;
    }
    m_items.resize(slice.end);
    m_items.erase(m_items.begin(), m_items.begin() + static_cast<std::ptrdiff_t>(slice.begin));
  }

  void add_items() {
    const bool is_one_word = m_is_quoted && m_is_joined && m_is_list;
    const std::string separator = is_one_word ? field_separators(m_shell).value_or(" ").substr(0, 1) : " ";
    if (is_one_word) {
      m_pieces.push_back({{}, Piece::Kind::quoted});
    }
    for (Field& item : m_items) {
      if (&item != m_items.data()) {
        m_pieces.push_back({Text(separator, m_place), is_one_word ? Piece::Kind::quoted : Piece::Kind::boundary});
      }
      const bool stays_whole = m_is_quoted && (is_one_word || item.count == Field::Count::one);
      m_pieces.push_back({std::move(item.text), stays_whole ? Piece::Kind::quoted : Piece::Kind::expanded});
    }
  }

  Shell& m_shell;
  const Expansion& m_expansion;
  Span m_span;
  bool m_is_quoted;
  Location m_place;
  Pieces& m_pieces;
  std::string_view m_name;
  Fields m_items;
  bool m_is_set = false;
  bool m_is_list = false;
  /// It is $* rather than $@.
  bool m_is_joined = false;
  bool m_has_followed = false;
};

}  // namespace

std::optional<Text> item_of(Shell& shell, std::string_view name, const Text& subscript, Location place) {
  const bool is_associative = shell.find(name) != nullptr && shell.find(name)->is_associative;
  const Number index = is_associative ? Number{0} : evaluate(shell, subscript, Unset::unknown);
  const Variable* variable = shell.find(name);
  if (variable == nullptr) {
    return shell.absent(name, place);
  }
  const Unknown* cause = is_associative ? subscript.unknown() : index.cause;
  shell.budget.spend(variable->items.size() * sizeof(Item) / 16);
  if (const Item* open = variable->first_open_item();
      cause == nullptr && open != nullptr && (index.value < 0 || index.value >= open->index)) {
    cause = open->field.text.unknown();
  }
  if (cause == nullptr && subscript.is_only_unset()) {
    cause = subscript.unset();
  }
  if (cause != nullptr) {
    return shell.derive(*cause, Unknown::Kind::block, place);
  }
  const Item* item = is_associative ? variable->find(subscript.value())
                                    : variable->find(*index.value + (index.value < 0 ? variable->next_index() : 0));
  if (item == nullptr) {
    return std::nullopt;
  }
  shell.budget.spend(item->field.text.weight());
  return item->field.text;
}

void expand_parameter(Shell& shell, const Part& part, Pieces& pieces) {
  shell.budget.spend(Budget::k_node_bytes + part.expansion->name.size());
  ParameterExpansion(shell, part, pieces).run();
}

}  // namespace trainplan::shell
