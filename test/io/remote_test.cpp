// What needs no server: names, settings, parsers and the cache. Nothing here makes a request.
#include <map>
#include <string>

#include <fcntl.h>

#include "io/remote/block_cache.hpp"
#include "io/remote/client.hpp"
#include "io/remote/responses.hpp"
#include "io/remote/settings.hpp"
#include "io/remote/url.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::io::remote {
namespace {

using Variables = std::map<std::string, std::string>;

Environment environment_of(Variables variables) {
  variables.emplace("HOME", "/nonexistent");
  return
      [variables](const char* name) { return variables.contains(name) ? variables.at(name) : ""; };
}

std::string address_with(const std::string& url, const Variables& variables = {}) {
  const Url parsed = parse_url(url);
  return address_of(parsed, find_service(parsed.scheme, environment_of(variables)));
}

template <class Work>
std::string refusal_of(Work work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

bool has_text(const std::string& text, std::string_view part) {
  return text.find(part) != text.npos;
}

Response response_of(std::initializer_list<std::string_view> lines) {
  Response response;
  for (const std::string_view line : lines) response.add_line(line);
  return response;
}

std::int64_t bytes_in_cache(const std::filesystem::path& folder) {
  std::int64_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += static_cast<std::int64_t>(entry.file_size());
  }
  return bytes;
}

TEST_CASE("a bucket's address follows from its name, its region and the endpoint") {
  CHECK(address_with("s3://b/d/a b+=é.tar") ==
        "https://b.s3.us-east-1.amazonaws.com/d/a%20b%2B%3D%C3%A9.tar");
  CHECK(address_with("s3://a.b/k", {{"AWS_DEFAULT_REGION", "eu-west-1"}}) ==
        "https://s3.eu-west-1.amazonaws.com/a.b/k");
  CHECK(address_with("s3://b", {{"AWS_REGION", "cn-north-1"}, {"AWS_DEFAULT_REGION", "x"}}) ==
        "https://b.s3.cn-north-1.amazonaws.com.cn/");
  const Variables elsewhere{{"AWS_ENDPOINT_URL", "http://localhost:9/"}};
  CHECK(address_with("s3://b/k?#", elsewhere) == "http://localhost:9/b/k%3F%23");
  CHECK(address_with("gs://b/k", elsewhere) == "https://storage.googleapis.com/b/k");
  CHECK(address_with("gs://b/k", {{"STORAGE_EMULATOR_HOST", "localhost:9"}}) ==
        "http://localhost:9/b/k");
  CHECK(address_with("https://localhost/a%20b c?x=%2B") == "https://localhost/a%20b%20c?x=%2B");
  for (const char* bad : {"s3://", "s3://b*/k", "s3://b?x/k", "s3://../k", "https:///a"}) {
    CHECK(has_text(refusal_of([&] { parse_url(bad); }), "is missing or has a character"));
  }
}

TEST_CASE("a name hides its URL's query, and gives it back only for the same host") {
  const std::string name = hide_query("https://localhost/d/a.tar?sig=hush");
  CHECK(!has_text(name, "hush"));
  CHECK(name.ends_with("@localhost/d/a.tar"));
  CHECK(hide_query(name) == name);
  CHECK(hide_query("https://localhost/d/a.tar?sig=other") != name);
  CHECK(parse_url(name + ".json").query == "?sig=hush");
  const std::string moved = name.substr(0, name.find('@')) + "@localhost:81/a.tar";
  CHECK(has_text(refusal_of([&] { parse_url(moved); }), "Give the whole URL again"));
  for (const char* url : {"https://me:hush@localhost/a", "s3://key:hush/more@b/a"}) {
    const std::string refusal = refusal_of([&] { hide_query(url); });
    CHECK((has_text(refusal, "password") && !has_text(refusal, "hush")));
  }
  CHECK(hide_query("a?b.csv") == "a?b.csv");
}

TEST_CASE("cached bytes outlive a signature, but no other change of a URL or an object") {
  Client client(environment_of({}));
  const auto key = [&](const std::string& query, ObjectInfo object = {5, 1}) {
    return client.key_of("https://localhost/get" + query, object);
  };
  CHECK(key("?id=1&X-Amz-Signature=a&X-Amz-Date=1") == key("?X-Amz-Date=2&id=1&sig=b"));
  CHECK(key("?id=1") != key("?id=2"));
  CHECK(key("") != key("", {5, 2}));
  CHECK(key("") != key("", {6, 1}));
}

TEST_CASE("credentials come from the variables, and else from the chosen profile") {
  const test::TempDir home;
  std::filesystem::create_directory(home / ".aws");
  home.write(".aws/credentials",
             "# Keys\r\n[default]\r\naws_access_key_id=A\r\naws_secret_access_key = a/+=\r\n"
             "[ lab ]\nAWS_ACCESS_KEY_ID = \"B\"\naws_secret_access_key = 'b'\n"
             "aws_session_token = t\n");
  home.write(".aws/config",
             "[profile lab]\ns3 =\n  region = wrong\nregion = eu-north-1 # Near.\n"
             "aws_access_key_id = C\n[profile sso]\nsso_session = x\n");
  const auto service = [&](Variables variables, Scheme scheme = Scheme::s3) {
    variables["HOME"] = home.path();
    return find_service(scheme, environment_of(variables));
  };
  CHECK((service({}).credentials == Credentials{"A", "a/+=", "", "the profile default"}));
  const Service lab = service({{"AWS_PROFILE", "lab"}});
  CHECK((lab.credentials == Credentials{"B", "b", "t", "the profile lab"}));
  CHECK(lab.region == "eu-north-1");
  CHECK(service({{"AWS_PROFILE", "sso"}}).credentials == Credentials());
  const Variables keys{{"AWS_ACCESS_KEY_ID", "D"}, {"AWS_SECRET_ACCESS_KEY", "d"}};
  CHECK(service(keys).credentials.key == "D");
  CHECK(service(keys, Scheme::gs).credentials == Credentials());

  for (const Variables& bad : std::initializer_list<Variables>{
           {{"AWS_PROFILE", "other"}},
           {{"AWS_SECRET_ACCESS_KEY", "hush"}},
           {{"AWS_ACCESS_KEY_ID", "D"}, {"AWS_SECRET_ACCESS_KEY", "hush\r\nHost: x"}},
           {{"AWS_ENDPOINT_URL", "https://me:hush@localhost"}},
           {{"AWS_REGION", "localhost/"}}}) {
    const std::string refusal = refusal_of([&] { service(bad); });
    CHECK((has_text(refusal, "AWS_") && !has_text(refusal, "hush")));
  }
}

TEST_CASE("the cache's size has a unit") {
  const auto limit = [](const char* text) {
    return cache_limit(environment_of({{"LOCKSTEP_CACHE_SIZE", text}}));
  };
  CHECK(limit("") == std::nullopt);
  CHECK(limit("0") == 0);
  CHECK(limit("3g") == std::int64_t{3} << 30);
  for (const char* bad : {"G", "-1", "1.5G", "9999999999T"})
    CHECK_THROWS_AS(limit(bad), InputError);
}

TEST_CASE("a listing is taken whole or not at all, and agrees with the headers on an ETag") {
  const std::string xml =
      "<?xml version=\"1.0\"?><ListBucketResult xmlns=\"x\"><IsTruncated>true</IsTruncated>"
      "<Contents><Key>a "
      "&amp;&#xE9;&#8364;</Key><ETag>&quot;e1&quot;</ETag><Size>7</Size></Contents>"
      "<Contents><Size>0</Size><Key>b</Key></Contents>"
      "<NextContinuationToken>t+/=</NextContinuationToken></ListBucketResult>";
  const ListingPage page = parse_listing(xml).value();
  REQUIRE(page.objects.size() == 2);
  CHECK(page.objects[0].key == "a &é€");
  CHECK(page.next == "t+/=");
  const Content content =
      content_of(response_of({"HTTP/1.1 206 Partial", "ETag: W/\"e1\"\r\n", "Last-Modified: x",
                              "Content-Range: bytes 2-4/7\r\n"}))
          .value();
  CHECK((content.bytes == Range{2, 5}));
  CHECK(content.object.size == page.objects[0].info.size);
  CHECK(content.object.version == page.objects[0].info.version);

  for (std::size_t size = 0; size < xml.size(); ++size) CHECK(!parse_listing(xml.substr(0, size)));
  for (const std::string_view part : {"</Contents>", "<Size>7</Size>", "amp", "t+/=", "true"}) {
    CHECK(!parse_listing(std::string(xml).erase(xml.find(part), part.size())));
  }
}

TEST_CASE("a response counts only if it says which bytes it holds") {
  const Content whole = content_of(response_of({"HTTP/2 200", "content-length: 9"})).value();
  CHECK((whole.bytes == Range{0, 9} && !whole.object.has_ranges));
  CHECK(!content_of(response_of({"HTTP/1.1 200 OK"})));
  CHECK(!content_of(response_of({"HTTP/1.1 206 -", "Content-Length: 9"})));
  for (const char* range : {"bytes 0-8/*", "bytes 0-9/9", "bytes 8-0/9", "bytes 0-3/9", "0-8/9"}) {
    CHECK(!content_of(response_of(
        {"HTTP/1.1 206 -", "Content-Length: 9", std::string("Content-Range: ") + range})));
  }
  CHECK(parse_error_code("<Error><Code>NoSuchKey</Code></Error>") == "NoSuchKey");
  CHECK(parse_error_code("<Error><Code>bad sig=hush</Code></Error>").empty());
}

TEST_CASE("the cache keeps its bound, and gives up only the blocks of other data") {
  const test::TempDir folder;
  constexpr std::int64_t limit = 8 * block_bytes;
  const std::string block(block_bytes, 'x');
  const auto fill = [&](BlockCache& cache, std::uint64_t key) {
    cache.protect(key);
    std::int64_t count = 0;
    while (cache.write({key, count}, block)) ++count;
    return count;
  };
  BlockCache first(folder.path(), limit);
  CHECK(fill(first, 1) == 7);
  CHECK(!first.has_room(block_bytes));
  first.remember(9, "an index");

  BlockCache second(folder.path(), limit);
  CHECK(second.has_room(7 * block_bytes));
  CHECK(fill(second, 2) == 7);
  CHECK(!second.has({1, 0}, block_bytes));
  CHECK(second.recall(9) == "an index");
  CHECK(bytes_in_cache(folder.path()) <= limit);

  BlockCache smaller(folder.path(), limit / 2);
  smaller.protect(2);
  CHECK(!smaller.has_room(block_bytes));
  CHECK(bytes_in_cache(folder.path()) <= limit / 2 + 8);
}

TEST_CASE("a job that keeps the cache locked does not stop another") {
  const test::TempDir folder;
  BlockCache cache(folder.path(), 8 * block_bytes);
  REQUIRE(cache.write({1, 0}, "old"));
  const auto objects = std::filesystem::directory_iterator(folder.path())->path();
  {
    const Descriptor other(::open((objects / "lock").c_str(), O_RDWR));
    struct flock all {};
    all.l_type = F_WRLCK;
    REQUIRE(::fcntl(other.get(), F_OFD_SETLK, &all) == 0);
    CHECK(!cache.write({1, 1}, "new"));
    CHECK((!cache.has_room(3) && cache.has({1, 0}, 3)));
  }
  CHECK((cache.has_room(3) && cache.write({1, 1}, "new")));
}

TEST_CASE("one claim on a block excludes the next, until it ends") {
  const test::TempDir folder;
  const BlockCache cache(folder.path(), block_bytes);
  const BlockCache::Claims other(cache);
  {
    const BlockCache::Claims first(cache);
    CHECK(first.take({~std::uint64_t{0}, 3}));
    CHECK(!other.take({~std::uint64_t{0}, 3}));
    CHECK(other.take({~std::uint64_t{0}, 4}));
  }
  CHECK(other.take({~std::uint64_t{0}, 3}));
}

}  // namespace
}  // namespace lockstep::io::remote
