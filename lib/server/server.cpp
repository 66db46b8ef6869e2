#include "server/server.hpp"

#include <chrono>
#include <exception>
#include <utility>

#include "base/error.hpp"
#include "base/message_stream.hpp"
#include "base/number.hpp"
#include "base/secret_scan.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "server/documents.hpp"
#include "server/findings.hpp"
#include "server/flag_help.hpp"
#include "server/summaries.hpp"

namespace trainplan::server {
namespace {

/// How often the disk is looked at while the editor is silent. Not every editor watches files for a server.
constexpr std::chrono::milliseconds k_idle_time{1000};

enum class Failure : std::int16_t {
  not_json = -32700,
  bad_request = -32600,
  no_method = -32601,
  bad_params = -32602,
  bug = -32603,
  too_early = -32002
};

JsonWriter begin_message() {
  JsonWriter json;
  json.begin_object(JsonWriter::Layout::compact).field("jsonrpc", "2.0");
  return json;
}

JsonWriter begin_response(const JsonNode& id) {
  JsonWriter json = begin_message();
  json.key("id");
  if (id.kind == JsonNode::Kind::number) {
    json.value(parse_python_int(id.text));
  } else {
    json.value(id.kind == JsonNode::Kind::text ? std::optional(id.text) : std::nullopt);
  }
  return json;
}

void refuse(const JsonNode& id, Failure failure, std::string_view reason) {
  JsonWriter json = begin_response(id);
  json.key("error").begin_object().field("code", static_cast<int>(failure)).field("message", without_secrets(reason));
  write_message(json.end_object().end_object().finish());
}

/// A notification has no response, so its fault goes to the editor's log.
void log_fault(std::string_view reason) {
  JsonWriter json = begin_message();
  json.field("method", "window/logMessage").key("params").begin_object().field("type", 1);
  write_message(json.field("message", without_secrets(reason)).end_object().end_object().finish());
}

/// No document stands for one that has been closed.
void publish(const std::string& uri, const Document* document) {
  JsonWriter json = begin_message();
  json.field("method", "textDocument/publishDiagnostics").key("params").begin_object().field("uri", uri);
  if (document == nullptr) {
    json.key("diagnostics").begin_array().end_array();
  } else {
    write_diagnostics(json.field("version", document->version).key("diagnostics"), *document);
  }
  write_message(json.end_object().end_object().finish());
}

void write_capabilities(JsonWriter& json, const JsonNode& client) {
  constexpr int k_incremental = 2;
  json.begin_object().key("capabilities").begin_object().key("textDocumentSync").begin_object();
  json.field("openClose", true).field("change", k_incremental).field("save", true).end_object();
  json.field("hoverProvider", true).key("completionProvider").begin_object();
  json.field("triggerCharacters", std::vector{"-"}).end_object().key("codeActionProvider").begin_object();
  json.field("codeActionKinds", std::vector{"quickfix", "source.fixAll.trainplan"}).end_object();
  // An editor that shows both would say everything twice.
  const JsonNode& shows = client.at("textDocument");
  if (shows.at("codeLens").is_null() && !shows.at("inlayHint").is_null()) {
    json.field("inlayHintProvider", true);
  } else {
    json.key("codeLensProvider").begin_object().end_object();
  }
  json.end_object().key("serverInfo").begin_object().field("name", "trainplan").field("version", version());
  json.end_object().end_object();
}

class Session {
public:
  explicit Session(Settings settings) : m_documents(std::move(settings)) {}

  bool run() {
    MessageReader input;
    for (;;) {
      // Edits that have queued up are all taken in before any is checked.
      for (bool is_idle = false; !input.waits_for_input(is_idle ? k_idle_time : std::chrono::milliseconds(0));
           is_idle = true) {
        publish_changes(is_idle);
      }
      JsonNode message;
      try {
        const std::optional<std::string> text = input.next();
        if (!text) {
          publish_changes(false);
          return m_state == State::shut_down;
        }
        message = parse_json(*text);
      } catch (const Error& error) {
        refuse({}, Failure::not_json, error.what());
        continue;
      }
      if (message.at("method").text == "exit") {
        return m_state == State::shut_down;
      }
      handle(message);
    }
  }

private:
  enum class State : std::uint8_t { fresh, running, shut_down };

  void publish_changes(bool with_code) {
    try {
      m_documents.expire(with_code);
      while (const Document* document = m_state == State::running ? m_documents.take_unpublished() : nullptr) {
        publish(document->uri, document);
      }
    } catch (const std::exception& error) {
      log_fault(error.what());
    }
  }

  void handle(const JsonNode& message) {
    const JsonNode& method = message.at("method");
    const JsonNode* id = message.find("id");
    const auto fail = [&](Failure failure, std::string_view reason) {
      id != nullptr ? refuse(*id, failure, reason) : log_fault(reason);
    };
    try {
      if (method.kind != JsonNode::Kind::text) {
        refuse(message.at("id"), Failure::bad_request, "the message has no method");
      } else if (id != nullptr) {
        // An editor expects the findings of an edit before the answers that follow from it.
        publish_changes(false);
        answer(*id, method.text, message.at("params"));
      } else if (m_state == State::running) {
        take_note(method.text, message.at("params"));
      }
    } catch (const Error& error) {
      fail(Failure::bad_params, error.what());
    } catch (const std::exception& error) {
      fail(Failure::bug, error.what());
    }
  }

  void take_note(std::string_view method, const JsonNode& params) {
    if (method == "textDocument/didOpen") {
      m_documents.open(params);
    } else if (method == "textDocument/didChange") {
      m_documents.change(params);
    } else if (method == "textDocument/didClose") {
      m_documents.close(params.at("textDocument").at("uri").text);
      publish(params.at("textDocument").at("uri").text, nullptr);
    } else if (method == "textDocument/didSave" || method == "workspace/didChangeWatchedFiles") {
      m_documents.expire(true);
    }
  }

  void answer(const JsonNode& id, std::string_view method, const JsonNode& params) {
    if (m_state != (method == "initialize" ? State::fresh : State::running)) {
      refuse(id, m_state == State::fresh ? Failure::too_early : Failure::bad_request,
             "this is no time for that request");
      return;
    }
    JsonWriter json = begin_response(id);
    json.key("result");
    if (method == "initialize") {
      m_state = State::running;
      write_capabilities(json, params.at("capabilities"));
    } else if (method == "shutdown") {
      m_state = State::shut_down;
      json.null();
    } else if (!is_one_of(method,
                          "textDocument/hover textDocument/completion textDocument/codeAction textDocument/codeLens "
                          "textDocument/inlayHint")) {
      refuse(id, Failure::no_method, "trainplan has no such method");
      return;
    } else if (const Document* document = m_documents.checked(params.at("textDocument").at("uri").text)) {
      answer_about(*document, method, params, json);
    } else {
      json.null();
    }
    write_message(json.end_object().finish());
  }

  void answer_about(const Document& document, std::string_view method, const JsonNode& params, JsonWriter& json) const {
    if (method.ends_with("/hover")) {
      write_hover(json, document, offset_at(document.text, params.at("position")));
    } else if (method.ends_with("/completion")) {
      write_completions(json, document, offset_at(document.text, params.at("position")));
    } else if (method.ends_with("/codeAction")) {
      write_code_actions(json, document, params, m_documents.workspace(), m_documents.settings());
    } else {
      (method.ends_with("/codeLens") ? write_lenses : write_hints)(json, document);
    }
  }

  Documents m_documents;
  State m_state = State::fresh;
};

}  // namespace

bool serve(Settings settings) {
  return Session(std::move(settings)).run();
}

}  // namespace trainplan::server
