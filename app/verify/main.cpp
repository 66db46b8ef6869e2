#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/secret_scan.hpp"
#include "base/unicode.hpp"
#include "request.hpp"
#include "verify/session.hpp"

namespace trainplan::verify {
namespace {

enum ExitStatus { k_verified = 0, k_failed = 1, k_could_not_verify = 2, k_bug = 3 };

/// The state that decides how the process can end.
class Program {
public:
  int run(int argc, char** argv) {
    m_link = open_link();
    const Request request = read_request({argv + 1, argv + argc});
    if (!request.answer.empty()) {
      write_output("", is_first() ? request.answer : "");
      return k_verified;
    }
    if (const int status = first_exit_status(request); status != k_verified) {
      return status;
    }
    m_timeout = Seconds(request.options.backend.timeout_seconds);
    m_session.emplace(request.options, m_link.get());
    m_session->prepare();
    m_is_in_step = false;
    const Report report = m_session->run();
    if (!is_first()) {
      return leave_to_first();
    }
    write_output(request.output_path, request.is_json ? render_json(report) : render_text(report));
    if (!m_session->is_wrecked()) {
      m_session->close();
      m_is_in_step = true;
    }
    return report.is_success(request.is_strict) ? k_verified : k_failed;
  }

  /// An error that all processes share is printed by one.
  int complain(int status, const std::string& message) {
    m_is_in_step = m_is_in_step && status != k_bug;
    if (is_first() || !m_is_in_step) {
      std::fputs(fmt::format("trainplan verify: {}\n", printable(without_secrets(message))).c_str(), stderr);
    }
    return status;
  }

  /// Threads that are stuck in a driver, and processes that wait for this one, allow no orderly end.
  int end(int status) {
    if (!m_is_in_step) {
      if (m_link) {
        m_link->abort(status);
      }
      std::_Exit(status);
    }
    try {
      if (m_session) {
        m_session->close();
      }
    } catch (const Error& error) {
      status = complain(k_could_not_verify, error.what());
    }
    if (m_link) {
      m_link->close();
    }
    return status;
  }

private:
  bool is_first() const { return !m_link || m_link->placement().index == 0; }

  /// Only the first process knows whether there is a plan.
  int first_exit_status(const Request& request) {
    const std::string own = std::to_string(request.exit_status.value_or(k_verified));
    return std::stoi(m_link ? m_link->share(own).front() : own);
  }

  /// The first process writes the report and gives the job its status.
  int leave_to_first() {
    if (m_session->is_wrecked()) {
      // It ends the job too, unless it is the one that is lost.
      std::this_thread::sleep_for(std::max(m_timeout, Seconds(5)));
      return complain(k_failed, "rank 0 does not answer");
    }
    m_session->close();
    m_is_in_step = true;
    return k_verified;
  }

  std::unique_ptr<Link> m_link;
  std::optional<Session> m_session;
  Seconds m_timeout{};
  /// Every process is at the same point, and no rank is running.
  bool m_is_in_step = true;
};

}  // namespace
}  // namespace trainplan::verify

int main(int argc, char** argv) {
  using namespace trainplan::verify;
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  Program program;
  int status = k_bug;
  try {
    status = program.run(argc, argv);
  } catch (const trainplan::Error& error) {
    status = program.complain(k_could_not_verify, error.what());
  } catch (const std::bad_alloc&) {
    status = program.complain(k_could_not_verify, "out of memory");
  } catch (const std::exception& error) {
    status = program.complain(k_bug, fmt::format("internal error, which is a bug in trainplan: {}", error.what()));
  }
  return program.end(status);
}
