// Runs whose labels are fields: training, resuming, eval and predict, with no option repeated.
#include <algorithm>
#include <cmath>

#include <lockstep/app/runs.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/session.hpp"
#include "support/npz.hpp"

namespace lockstep::test {
namespace {

const std::string example_models = std::string(SOURCE_ROOT) + "/docs/examples/models/";
const std::string pointwise = "[[layer]]\ntype = 'conv2d'\nchannels = 'classes'\nkernel = 1\n";

template <class Value>
Tensor array_of(const Shape& shape, const Value& value) {
  std::vector<float> values(shape.elements());
  for (int index = 0; float& one : values) one = static_cast<float>(value(index++));
  return {shape, values};
}

/// The mean absolute error over the targets that are no NaN, in every `stride`th from `first`.
double mean_error(const Tensor& predicted, const Tensor& targets, int first = 0, int stride = 1) {
  REQUIRE(predicted.shape() == targets.shape());
  const Tensor floats = predicted.to(DType::f32);
  double sum = 0;
  double count = 0;
  for (std::int64_t i = first; i < targets.shape().elements(); i += stride) {
    if (std::isnan(targets.values<float>()[i])) continue;
    sum += std::abs(floats.values<float>()[i] - targets.values<float>()[i]);
    ++count;
  }
  return sum / count;
}

TEST_CASE("a U-Net learns masked fields, resumes, and predicts in the targets' shape and units") {
  const Session space;
  const auto is_fluid = [](int point) { return noise(point + 9000) > 0.2; };
  const Tensor state = array_of({16, 8, 4}, [](int point) { return 50 + 10 * noise(point); });
  const Tensor next = array_of({16, 8, 4, 2}, [&](int index) -> double {
    if (!is_fluid(index / 2)) return NAN;
    return index % 2 == 0 ? 1000 + 200 * noise(index / 2) : -0.01 * noise(index / 2);
  });
  save_npz(space / "flow.npz",
           {{"state", state}, {"next", next}, {"fluid", array_of({16, 8, 4}, is_fluid)}});
  save_npz(space / "new.npz", {{"state", state}});
  const std::string options =
      "--model " + example_models +
      "unet.toml --data flow.npz --input-key state --label-key next --mask-key fluid "
      "--loss huber --scale standard --val-split 0.25 --batch-size 6 --steps 40 "
      "--lr 0.01 --exact --micro-batch 2 ";
  const Json summary = train(space, 3, options, "a");
  CHECK(space.run(options + "--stop-at-step 15 --out b").exit_code == 75);
  CHECK_THAT(space.output("--out b"), !mentions("--scale standard"));
  CHECK(same_model(space / "a", space / "b"));
  CHECK(space.eval("a")["loss"].get<double>() == Approx(summary["val_loss"].get<double>()));

  space.output("predict a --data new.npz --to next.npy");
  const Tensor predicted = io::read_npy(space / "next.npy");
  const Json scores = space.eval("a --data flow.npz");
  CHECK(scores["mae"].get<double>() == Approx(mean_error(predicted, next)).epsilon(1e-4));
  CHECK(scores["labels"]["1"]["mae"].get<double>() ==
        Approx(mean_error(predicted, next, 1, 2)).epsilon(1e-4));
  // The best constants would have errors of 50 and 0.0025.
  CHECK(mean_error(predicted, next, 0, 2) < 25);
  CHECK(mean_error(predicted, next, 1, 2) < 0.00125);

  std::vector<float> local(next.shape().elements());
  app::load_run(space / "a").predict(state.view(), local);
  CHECK(mean_error(predicted, Tensor(next.shape(), local)) < 1e-3);
  check_refused(space.run("eval a --data new.npz"), "--label-key");

  train(space, 1, "--init a --data flow.npz --steps 1 --lr 0", "c");
  CHECK(space.eval("c --data flow.npz")["loss"].get<double>() ==
        Approx(scores["loss"].get<double>()));
}

TEST_CASE("a model file's inputs name their arrays, and large targets get advice") {
  const Session space;
  const Tensor state = array_of({6, 2, 6, 6}, noise);
  const Tensor parameters = array_of({6}, [](int example) { return 100 + example; });
  const Tensor next = array_of({6, 2, 6, 6}, [](int index) { return 300 + noise(index); });
  save_npz(space / "runs.npz", {{"state", state}, {"parameters", parameters}, {"y", next}});
  const std::string options =
      "--model " + example_models + "surrogate.toml --data runs.npz --loss mae --steps 2 ";
  CHECK_THAT(space.output(options + "--out raw"), mentions("--scale standard"));
  space.output(options + "--scale standard --out a");
  space.output(options + "--scale standard --input-key parameters,state --out b");
  for (const std::string run : {"a", "b"}) {
    space.output("predict " + run + " --data runs.npz --to next.npy");
    CHECK(mean_error(io::read_npy(space / "next.npy"), next) < 1);
  }
  space.output("predict a --data runs.npz --to next.npy");

  std::vector<float> row(state.values<float>().begin(), state.values<float>().begin() + 72);
  row.push_back(100);
  std::vector<float> local(72);
  app::load_run(space / "a").predict(row, local);
  const Tensor predicted = io::read_npy(space / "next.npy").to(DType::f32);
  for (int i = 0; i < 72; ++i)
    CHECK(local[i] == Approx(predicted.values<float>()[i]).epsilon(1e-6));
  check_refused(space.run("predict a --data x.npy --to next.npy"), "only a .npz or HDF5");
}

TEST_CASE("a run that starts from one with other labels measures its own") {
  const Session space;
  space.write("points.toml", pointwise);
  const Tensor heat = array_of({6, 1, 4, 4}, [](int point) { return 300 + noise(point); });
  const Tensor pressure = array_of({6, 1, 4, 4}, [](int point) { return 1e5 + noise(point); });
  save_npz(space / "air.npz", {{"x", heat}, {"heat", heat}, {"pressure", pressure}});
  const std::string options = " --data air.npz --loss mse --scale standard --steps 2 --out ";
  space.output("--model points.toml --autoencoder" + options + "a");
  space.output("--model points.toml --label-key heat" + options + "b");
  for (const std::string run : {"a", "b"}) {
    space.output("--label-key pressure --init " + run + options + "from-" + run);
    CHECK(space.eval("from-" + run + " --data air.npz")["mae"] < 2);
  }
}

TEST_CASE("windows are inherited with --init, and are never validated on what was trained on") {
  const Session space;
  const auto series = [](int period) {
    return array_of({400, 16}, [=](int index) { return noise(index % (16 * period)); });
  };
  save_npz(space / "new.npz", {{"x", series(400)}, {"y", series(400)}});
  save_npz(space / "looped.npz", {{"x", series(200)}});
  const std::string options = "--steps 2 --batch-size 8 --val-split 0.25 --data ";
  const std::string mlp = "--model mlp --loss mse ";
  space.output(mlp + options + "new.npz --time-axis 0 --lead 2 --out a");
  space.output(options + "new.npz --init a --seed 5 --out b");
  CHECK_THAT(read_file(space / "b/config.toml"), mentions("lead = 2"));

  save_npz(space / "start.npz", {{"x", array_of({100, 16}, noise)}});
  save_npz(space / "other.npz", {{"x", array_of({100, 16}, [](int i) { return noise(i) + 2; })}});
  check_refused(space.run("--steps 2 --init a --lead 3 --data other.npz --val-data start.npz"),
                "was trained on");

  space.output(mlp + options + "new.npz --input-key x+y --time-axis 0 --out stacked");
  for (const std::string command : {"eval stacked", "--init stacked"}) {
    check_refused(space.run(command + " --data new.npz --input-key y+x"), "trained on x+y");
  }

  space.output(mlp + options + "new.npz --out shuffled");
  check_refused(space.run(options + "new.npz --init shuffled --time-axis 0"), "was trained on");
  check_refused(space.run(mlp + options + "looped.npz --time-axis 0"), "is not held out");
}

TEST_CASE("a tagger's classes are not taken for its steps where there are as many") {
  const Session space;
  space.write("tagger.toml", "[[layer]]\ntype = 'linear'\nunits = 'classes'\n");
  const Tensor tags = array_of({6, 3}, [](int point) { return point % 3; }).to(DType::i32);
  save_npz(space / "tags.npz", {{"x", array_of({6, 3, 3}, noise)}, {"y", tags}});
  check_refused(space.run("--model tagger.toml --data tags.npz --input-shape 3,3"), "either end");
}

TEST_CASE("a field of classes is weighted, scored and predicted point by point") {
  const Session space;
  space.write("points.toml", pointwise);
  const auto is_object = [](int point) { return point % 4 == 0; };
  save_npz(space / "cells.npz",
           {{"x", array_of({8, 4, 4},
                           [&](int point) { return noise(point) + (is_object(point) ? 1 : -2); })},
            {"y", array_of({8, 4, 4}, is_object).to(DType::u8)},
            {"seen", array_of({4, 4}, [](int point) { return point < 8; })}});
  const std::string options =
      "--model points.toml --data cells.npz --mask-key seen --val-split 0.25 --steps 30 --lr 0.3 ";
  const Json summary = train(space, 2, options + "--class-weights balanced", "a");
  const Json weights = Json::parse(read_file(space / "a/model.json"))["class_weights"];
  CHECK((weights[0].get<double>() == Approx(2.0 / 3) && weights[1] == 2));
  const Json scores = space.eval("a");
  CHECK(scores["loss"].get<double>() == Approx(summary["val_loss"].get<double>()));
  CHECK(scores["classes"]["1"] ==
        Json{{"examples", 4}, {"recall", 1}, {"precision", 1}, {"iou", 1}});
  space.output("predict a --data cells.npz --to logits.npy");
  CHECK(io::read_npy(space / "logits.npy").shape() == Shape{8, 2, 4, 4});
  check_refused(space.run(options + "--class-weights 1,2,3"), "there are 2 classes");
  check_refused(space.run(options + "--augment flip"), "would move the input");
}

TEST_CASE("the first convolution tells signals and volumes from images, with or without a run") {
  const Session space;
  for (const auto& [type, shape] :
       {std::pair{"conv1d", Shape{4, 3, 5}}, {"conv1d", {4, 5}}, {"conv3d", {4, 2, 2, 2}}}) {
    space.write("points.toml", "[[layer]]\nchannels = 'classes'\nkernel = 1\ntype = '" +
                                   std::string(type) + "'\n");
    save_npz(space / "a.npz", {{"x", array_of(shape, noise)}, {"y", array_of(shape, noise)}});
    std::filesystem::remove_all(space / "a");
    space.output("--model points.toml --data a.npz --loss mse --steps 1 --out a");
    space.output("predict a --data a.npz --to run.npy");
    CHECK(io::read_npy(space / "run.npy").shape() == shape);
  }
  space.output("--init a --data a.npz --steps 1 --out b");
  space.write("weights.safetensors", read_file(space / "a/model.safetensors"));
  space.output(
      "predict --model points.toml --init weights.safetensors --loss mse --classes 1 --data a.npz "
      "--to bare.npy");
  CHECK(std::ranges::equal(io::read_npy(space / "bare.npy").bytes(),
                           io::read_npy(space / "run.npy").bytes()));
}

TEST_CASE("an autoencoder needs no labels, and gives pixels back as they were stored") {
  const Session space;
  space.write("points.toml", pointwise);
  const Tensor pixels = io::read_npy(space / "x.npy").to(DType::f32);
  space.output(
      "--model points.toml --data x.npy --autoencoder --val-split 0.2 --steps 150 --lr 0.1 --out "
      "a");
  space.output("predict a --data x.npy --to restored.npy");
  const double error = mean_error(io::read_npy(space / "restored.npy"), pixels);
  CHECK(error < 2);
  CHECK(space.eval("a --data x.npy")["mae"].get<double>() == Approx(error).margin(1e-3));
  CHECK(space.eval("a")["examples"] == 9);

  space.write_trees();
  space.output("--model net.toml --data train/ash --autoencoder --loss bce --steps 2 --out b");
  space.output("predict b --data train/elm --to restored.npy");
  CHECK(io::read_npy(space / "restored.npy").shape()[0] == 4);
  check_refused(space.run(files + "--autoencoder"), "takes no --labels");
}

TEST_CASE(
    "the options of the update and of fine-tuning reach the trainer, and a resume keeps them") {
  const Session space;
  space.write("deep.toml", "family = 'mlp'\nhidden = [8, 8]\n");
  const std::string options = files + "--model deep.toml --steps 6 --batch-size 8 ";
  const std::string update =
      options + "--optimizer muon --ema 0.9 --param-group 'fc1:optimizer=sgd:lr=0.1' --nesterov ";
  space.output(update + "--out a");
  CHECK(space.run(update + "--stop-at-step 3 --out b").exit_code == 75);
  check_refused(space.run(update + "--ema 0.5 --out b"), "--ema");
  check_refused(space.run(update + "--no-nesterov --out b"), "--nesterov");
  space.output("--out b --recompute on");
  CHECK(same_model(space / "a", space / "b"));

  space.output(options +
               "--init a --train-only fc2,fc3 --init-anew fc3 --param-group fc2:lr=0 --out c");
  space.output(options + "--init a --train-only fc3 --out d");
  const auto of = [&](const std::string& run, const std::string& name) {
    return io::read_safetensors(space / run / "model.safetensors").at(name);
  };
  CHECK((of("c", "fc1.weight") == of("a", "fc1.weight") &&
         of("c", "fc2.weight") == of("a", "fc2.weight")));
  CHECK((of("c", "fc3.weight") != of("d", "fc3.weight") &&
         of("d", "fc3.weight") != of("a", "fc3.weight")));
  check_refused(space.run(options + "--init-anew fc3"), "--init-anew needs --init");
  check_refused(space.run(options + "--param-group fc9:lr=1"), "fc9");
}

}  // namespace
}  // namespace lockstep::test
