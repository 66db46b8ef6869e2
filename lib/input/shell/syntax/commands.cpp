#include <algorithm>

#include "input/shell/syntax/parser.hpp"

namespace trainplan::shell {

void Parser::read_commands(std::vector<Command>& commands) {
  for (skip_lines(); !at_list_end(); skip_lines()) {
    Command command = read_and_or();
    skip_blanks();
    if (!at_list_end() && peek() != '\n') {
      command.is_background = take("&");
      if (!command.is_background && !take(";")) {
        fail_unexpected();
      }
    }
    commands.push_back(std::move(command));
  }
}

Command Parser::read_list() {
  Command list{.kind = Command::Kind::list, .span = {m_at, m_at}};
  read_commands(list.children);
  if (!list.children.empty()) {
    list.span = {list.children.front().span.begin, list.children.back().span.end};
  }
  return list;
}

Command Parser::read_body() {
  Command list = read_list();
  if (list.children.empty() && !at_end()) {
    fail_unexpected();
  }
  return list;
}

Command Parser::read_and_or() {
  Command first = read_pipeline();
  skip_blanks();
  if (!looks_at("&&") && !looks_at("||")) {
    return first;
  }
  Command chain{.kind = Command::Kind::and_or, .span = first.span};
  chain.children.push_back(std::move(first));
  while (looks_at("&&") || looks_at("||")) {
    const auto link = peek() == '&' ? Command::Link::on_success : Command::Link::on_failure;
    m_at += 2;
    skip_lines();
    chain.children.push_back(read_pipeline());
    chain.children.back().link = link;
    skip_blanks();
  }
  chain.span.end = chain.children.back().span.end;
  return chain;
}

Command Parser::read_pipeline() {
  bool is_negated = false;
  for (skip_blanks(); is_one_of(peek_keyword(), "! time"); skip_blanks()) {
    if (take("!")) {
      is_negated = !is_negated;
    } else if (take("time")) {
      skip_blanks();
      take_keyword("-p");
    }
  }
  Command command = read_command();
  skip_blanks();
  if (peek() == '|' && peek(1) != '|') {
    Command pipeline{.kind = Command::Kind::pipeline, .span = command.span};
    pipeline.children.push_back(std::move(command));
    while (peek(1) != '|' && take("|")) {
      take("&");
      skip_lines();
      pipeline.children.push_back(read_command());
      skip_blanks();
    }
    pipeline.span.end = pipeline.children.back().span.end;
    command = std::move(pipeline);
  }
  command.is_negated = is_negated;
  return command;
}

Command Parser::read_command() {
  const auto level = nest();
  m_budget.spend(2 * sizeof(Command));
  if (at_list_end()) {
    fail_unexpected();
  }
  Command command{.span = {m_at, m_at}};
  if (!read_compound(command)) {
    read_simple(command);
    return command;
  }
  do {
    command.span.end = m_at;
    skip_blanks();
  } while (read_redirection(command));
  return command;
}

bool Parser::read_compound(Command& command) {
  const std::size_t start = m_at;
  const auto take_opener = [&, first = peek_keyword()](std::string_view keyword) {
    return first == keyword && take(keyword);
  };
  if (const std::size_t end = arithmetic_end(m_at); end != std::string_view::npos) {
    m_at += 2;
    command.kind = Command::Kind::arithmetic;
    command.words.push_back(read_range(end));
    m_at = end + 2;
  } else if (take("(")) {
    command.kind = Command::Kind::subshell;
    command.children.push_back(read_body());
    expect(")", start);
  } else if (take_opener("{")) {
    command.kind = Command::Kind::list;
    command.children = read_body().children;
    expect("}", start);
  } else if (take_opener("if")) {
    read_conditional(command);
  } else if (take_opener("while") || take_opener("until")) {
    command.kind = m_text[start] == 'w' ? Command::Kind::while_loop : Command::Kind::until_loop;
    command.children.push_back(read_body());
    expect("do", start);
    command.children.push_back(read_body());
    expect("done", start);
  } else if (take_opener("for") || take_opener("select")) {
    read_for(command);
  } else if (take_opener("case")) {
    read_selection(command);
  } else if (take_opener("[[")) {
    read_test(command);
  } else if (take_opener("function")) {
    skip_blanks();
    read_function(command, m_script.view(read_word().span));
  } else {
    return false;
  }
  return true;
}

void Parser::read_conditional(Command& command) {
  command.kind = Command::Kind::conditional;
  do {
    command.children.push_back(read_body());
    expect("then", command.span.begin);
    command.children.push_back(read_body());
  } while (take_keyword("elif"));
  if (take_keyword("else")) {
    command.children.push_back(read_body());
  }
  expect("fi", command.span.begin);
}

void Parser::read_for(Command& command) {
  skip_blanks();
  if (const std::size_t end = arithmetic_end(m_at); end != std::string_view::npos) {
    command.kind = Command::Kind::counted_loop;
    m_at += 2;
    for (int clause = 0; clause < 2; ++clause) {
      const std::size_t semicolon = m_text.find(';', m_at);
      if (semicolon > end) {
        fail({command.span.begin, end}, "a counted loop takes three expressions");
      }
      command.words.push_back(read_range(semicolon));
      ++m_at;
    }
    command.words.push_back(read_range(end));
    m_at = end + 2;
  } else {
    command.kind = Command::Kind::for_loop;
    command.name = m_script.view(read_word().span);
    skip_lines();
    command.takes_arguments = !take_keyword("in");
    for (skip_blanks(); !command.takes_arguments && at_word(); skip_blanks()) {
      note_word(command.words.emplace_back(read_word()), WideWord::Role::operand);
    }
  }
  skip_blanks();
  take(";");
  skip_lines();
  const bool has_braces = take_keyword("{");
  if (!has_braces) {
    expect("do", command.span.begin);
  }
  command.children.push_back(read_body());
  expect(has_braces ? "}" : "done", command.span.begin);
}

void Parser::read_selection(Command& command) {
  command.kind = Command::Kind::selection;
  skip_blanks();
  note_word(command.words.emplace_back(read_word()), WideWord::Role::operand);
  expect("in", command.span.begin);
  for (skip_lines(); !at_end() && peek_keyword() != "esac"; skip_lines()) {
    m_budget.spend(2 * sizeof(Command));
    take("(");
    std::vector<WordNode> patterns;
    do {
      skip_blanks();
      if (!at_word()) {
        fail_unexpected();
      }
      note_word(patterns.emplace_back(read_word()), WideWord::Role::operand);
      skip_blanks();
    } while (take("|"));
    if (!take(")")) {
      fail_unexpected();
    }
    Command& arm = command.children.emplace_back(read_list());
    arm.words = std::move(patterns);
    if (take(";;&")) {
      arm.link = Command::Link::keep_testing;
    } else if (take(";&")) {
      arm.link = Command::Link::fall_through;
    } else if (!take(";;")) {
      break;
    }
  }
  expect("esac", command.span.begin);
}

void Parser::read_test(Command& command) {
  command.kind = Command::Kind::test;
  for (skip_lines(); !take_keyword("]]"); skip_lines()) {
    const bool is_regex = !command.words.empty() && m_script.view(command.words.back().span) == "=~";
    const std::size_t start = m_at;
    if (at_end()) {
      fail_unclosed(command.span.begin, "[[");
    } else if (!is_regex && (take("&&") || take("||") || take("(") || take(")") || take("<") || take(">"))) {
      add_part(command.words.emplace_back(WordNode{.span = {start, m_at}}), {.span = {start, m_at}});
    } else {
      command.words.push_back(read_word(is_regex ? Ending::regex : Ending::operators));
      note_word(command.words.back(), is_regex ? WideWord::Role::argument : WideWord::Role::operand);
    }
    if (m_at == start) {
      fail_unexpected();
    }
  }
}

void Parser::read_function(Command& command, std::string_view name) {
  command = {.kind = Command::Kind::function, .span = command.span, .name = name};
  skip_blanks();
  const std::size_t open = m_at;
  if (take("(")) {
    skip_blanks();
    m_at = peek() == ')' ? m_at + 1 : open;
  }
  skip_lines();
  command.children.push_back(read_command());
  command.span.end = command.children.back().span.end;
}

void Parser::read_simple(Command& command) {
  bool declares = false;
  for (;; skip_blanks()) {
    if ((placeholder_end(false) == std::string_view::npos && read_redirection(command)) ||
        (command.words.empty() ? read_assignment(command.assignments)
                               : declares && read_assignment(command.declarations))) {
      command.span.end = m_at;
    } else if (at_word()) {
      command.words.push_back(read_word());
      command.span.end = m_at;
      if (m_script.has_wide_text) {
        note_last_word(command);
      }
      if (command.words.size() == 1) {
        declares = is_one_of(m_script.view(command.words[0].span), "export local declare typeset readonly");
      }
    } else {
      break;
    }
  }
  if (peek() == '(' && command.words.size() == 1 && command.assignments.empty()) {
    const std::size_t next = m_text.find_first_not_of(" \t", m_at + 1);
    if (next != std::string_view::npos && m_text[next] == ')') {
      read_function(command, m_script.view(command.words[0].span));
      return;
    }
  }
  if (peek() == '(' || command.span.end == command.span.begin) {
    fail_unexpected();
  }
}

bool Parser::read_redirection(Command& command) {
  std::size_t digits = 0;
  while (is_digit(peek(digits))) {
    ++digits;
  }
  const char arrow = peek(digits);
  const bool is_both = digits == 0 && looks_at("&>");
  if (!is_both && ((arrow != '<' && arrow != '>') || peek(digits + 1) == '(')) {
    return false;
  }
  const bool is_standard = digits == 0 || m_text.substr(m_at, digits) == (arrow == '<' ? "0" : "1");
  m_at += digits;
  Redirection redirection{.kind = arrow == '<' ? Redirection::Kind::input : Redirection::Kind::output};
  HereDocument* document = nullptr;
  if (take("<<<")) {
    redirection.kind = Redirection::Kind::here_string;
  } else if (take("<<")) {
    redirection.kind = Redirection::Kind::here_document;
    redirection.document = document = m_script.documents.emplace_back(std::make_unique<HereDocument>()).get();
    document->strips_tabs = take("-");
  } else if (take("&>>") || take(">>")) {
    redirection.kind = Redirection::Kind::append;
  } else if (take(">&")) {
    redirection.kind = Redirection::Kind::duplicate;
  } else {
    m_at += is_one_of(m_text.substr(m_at, 2), "&> >| <& <>") ? 2 : 1;
  }
  skip_blanks();
  if (!at_word()) {
    fail_unexpected();
  }
  redirection.target = read_word();
  if (document != nullptr) {
    document->delimiter = m_script.view(redirection.target.span);
    document->is_quoted = std::erase_if(document->delimiter, [](char c) { return c == '"' || c == '\'' || c == '\\'; });
    m_open_documents.push_back(document);
  }
  redirection.kind = is_standard ? redirection.kind : Redirection::Kind::other;
  command.redirections.push_back(std::move(redirection));
  return true;
}

bool Parser::read_assignment(std::vector<Assignment>& assignments) {
  std::size_t size = 0;
  while (is_name_character(peek(size))) {
    ++size;
  }
  if (size == 0 || is_digit(peek())) {
    return false;
  }
  const std::size_t close = peek(size) == '[' ? find_closer(m_at + size) : m_at + size - 1;
  if (close == std::string_view::npos || (m_text.substr(close + 1, 1) != "=" && m_text.substr(close + 1, 2) != "+=")) {
    return false;
  }
  m_budget.spend(2 * sizeof(Assignment));
  Assignment assignment{.name = m_text.substr(m_at, size), .span = {m_at, m_at}};
  m_at += size;
  if (take("[")) {
    assignment.subscript = read_range(close);
    ++m_at;
  }
  assignment.is_append = take("+");
  take("=");
  if (peek() == '(') {
    read_elements(assignment);
  } else {
    assignment.value = read_word();
    note_word(assignment.value, WideWord::Role::value);
  }
  assignment.span.end = m_at;
  const auto is_placeholder = [](const Part& part) { return part.kind == Part::Kind::placeholder; };
  if (std::ranges::any_of(assignment.value.parts, is_placeholder) && (looks_at(" (") || looks_at(" \\"))) {
    // Prose follows, such as "(e.g. /data)".
    m_at = std::min(m_text.find('\n', m_at), m_text.size());
  }
  assignments.push_back(std::move(assignment));
  return true;
}

void Parser::read_elements(Assignment& array) {
  const std::size_t open = m_at++;
  array.is_array = true;
  for (skip_lines(); !take(")"); skip_lines()) {
    if (at_end()) {
      fail_unclosed(open, "(");
    }
    if (!at_word()) {
      fail_unexpected();
    }
    m_budget.spend(sizeof(Assignment));
    Assignment& element = array.elements.emplace_back();
    const std::size_t close = peek() == '[' ? find_closer(m_at) : std::string_view::npos;
    if (close != std::string_view::npos && m_text.substr(close + 1, 1) == "=") {
      ++m_at;
      element.subscript = read_range(close);
      m_at += 2;
    }
    element.value = read_word();
    note_word(element.value, WideWord::Role::argument);
  }
  array.value.span = {open, m_at};
  if (at_word()) {
    // With more text after it, as in FREQ=([0]*2)+[1], bash takes the whole for a string.
    array.is_array = false;
    array.elements.clear();
    const Span parentheses = array.value.span;
    array.value = read_word();
    array.value.span.begin = open;
    array.value.parts.insert(array.value.parts.begin(), {.span = parentheses});
  }
}

}  // namespace trainplan::shell
