#include "engine/feature.hpp"

namespace trainplan {
namespace {

constinit const Registration* g_last_registration = nullptr;

}  // namespace

Registration::Registration(const Feature& feature) noexcept : m_feature(feature), m_next(g_last_registration) {
  g_last_registration = this;
}

const Registration* Registration::first() {
  return g_last_registration;
}

}  // namespace trainplan
