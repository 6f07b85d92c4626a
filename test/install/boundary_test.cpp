// Exceptions and types cross between the shared library and a program that hides its own symbols.
#include <lockstep/lockstep.hpp>

#include "support/catch.hpp"

namespace lockstep::test {
namespace {

data::Dataset with_a_bad_example() {
  return data::from_function(4, {{"x", DType::f32, {1}}},
                             [](const data::ExampleKey& key, data::Example example) {
                               if (key.id == 2) throw data::BadExample("torn");
                               example.field<float>(0)[0] = 1;
                             });
}

TEST_CASE("a program catches the library's errors by their types") {
  CHECK_THROWS_AS(data::open("missing.npy"), InputError);
  CHECK_THROWS_AS(data::open("missing.npy"), Error);
}

TEST_CASE("the library catches a program's errors by their types") {
  const data::Sampler sampler(4, {.batch_size = 4});
  data::Loader loader(with_a_bad_example(), sampler, {.skip_bad = true});
  const data::Batch& batch = *loader.next();
  REQUIRE(batch.skipped.size() == 1);
  CHECK(batch.skipped[0].message == "torn");
}

TEST_CASE("a program can ask what the library's objects are") {
  const data::Dataset plain = with_a_bad_example();
  const data::Dataset wrapped = data::prefetch(plain, 2);
  CHECK(dynamic_cast<const data::SourceWrapper*>(plain.get()) == nullptr);
  CHECK(dynamic_cast<const data::SourceWrapper*>(wrapped.get()) != nullptr);
}

}  // namespace
}  // namespace lockstep::test
