// The settings of the built-in optimizers. LARS and LAMB follow their papers, and the others
// PyTorch's formulas. Biases and norm parameters get no weight decay and no trust ratio.
#pragma once

namespace lockstep::optim {

struct Sgd {
  double lr = 0.01;
  double momentum = 0;
  double weight_decay = 0;
  /// Nesterov's form, which needs a momentum.
  bool nesterov = false;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

/// Unlike AdamW, it adds the decay to the gradient, as an L2 penalty does.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
};

/// You, Gitman and Ginsburg, "Large batch training of convolutional networks", 2017.
struct Lars {
  double lr = 1;
  double momentum = 0.9;
  double weight_decay = 0;
  double trust = 1e-3;
};

/// You et al., "Large batch optimization for deep learning", 2020.
struct Lamb {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-6;
  double weight_decay = 0.01;
};

/// torch.optim.Muon with `adjust_lr_fn="match_rms_adamw"`, for the matrices and convolution kernels
/// between the first layer and the head. AdamW takes the other parameters, at the same rate and
/// decay.
struct Muon {
  double lr = 1e-3;
  double momentum = 0.95;
  double weight_decay = 0.1;
  /// These three are AdamW's.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

}  // namespace lockstep::optim
