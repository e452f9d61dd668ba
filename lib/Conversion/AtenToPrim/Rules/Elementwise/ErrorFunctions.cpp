//===- ErrorFunctions.cpp - The error function's relatives ----------------===//
//
// tools/fit_polynomials.py gives the coefficients.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

static bool isDouble(Tensor x) { return x.dtype() == DType::Float64; }

static Tensor fit(Tensor x, const std::vector<double> &ofSingle,
                  const std::vector<double> &ofDouble) {
  return polynomial(x, isDouble(x) ? ofDouble : ofSingle);
}

/// exp(a^2) erfc(a), for any `a` that is not negative.
static Tensor scaleComplement(Tensor a) {
  double center = isDouble(a) ? 4 : 2;
  Tensor scaled = fit(
      1 - 2 * center / (a + center),
      {1.27697839, -0.092763758, -0.166031132, 0.164049379, -0.0542116644,
       -0.00801861756, 0.00868832982, 0.00121674867, -0.00139475351,
       -0.000357356618, 0.000160420706, 6.31926701e-5},
      {1.2329951186255525,     -0.13962111684056225,   0.015379652102610172,
       0.06809705425466562,    -0.10103906603585243,   0.093732834999176996,
       -0.066330365820523953,  0.03716751552564664,    -0.016197733979675455,
       0.0050319700732237847,  -0.0007577737157002177, -0.00019925716745954524,
       0.00015062312317796103, -2.4397696220919479e-5, -1.1225151828286537e-5,
       5.7065251097178044e-6,  2.9807501262307154e-7,  -8.2101216707734347e-7,
       7.1106544600634943e-8,  1.0628563365215334e-7,  -1.6351668026192921e-8,
       -1.2327328641234307e-8, 1.5701067844731017e-9,  9.2803831753437944e-10});
  return where(eq(a, 0), 1, scaled * 0.5 / (a + 0.5));
}

/// exp(sign * x^2). Rounding the square would cost many digits, so it is split
/// into the exact square of the high bits of `x` and a small remainder.
static Tensor expOfSquare(Tensor x, double sign) {
  Tensor a = minimum(abs(x), isDouble(x) ? 28 : 11);
  Tensor high = (a.bitcast(getBitsType(a.dtype())) &
                 (isDouble(x) ? -(1 << 27) : -(1 << 12)))
                    .bitcast(a.dtype());
  return exp(high * high * sign) *
         polynomial((a - high) * (a + high),
                    {1, sign, 1. / 2, sign / 6, 1. / 24, sign / 120});
}

Tensor rules::erfc(Tensor x) {
  Tensor tail = expOfSquare(x, -1) * scaleComplement(abs(x));
  return where(x < 0, 2 - tail, tail);
}

static Tensor erfcx(Tensor x) {
  Tensor tail = scaleComplement(abs(x));
  return where(x < 0, expOfSquare(x, 1) * 2 - tail, tail);
}

/// erfinv(y), where `complement` is 1 - y^2 at full precision. For a float32
/// `y` inside (-1, 1) that exceeds exp(-16), so `needsFarTail` can be false.
static Tensor invertErf(Tensor y, Tensor complement, bool needsFarTail) {
  Tensor w = -log(complement), root = sqrt(w);
  Tensor middle = fit(w - 2.5,
                      {1.50140936, 0.246640278, -0.00417738847, -0.00125272523,
                       0.000218345887, -4.97306967e-6, -3.46309307e-6,
                       4.68266974e-7, 2.32648001e-8, -8.94141409e-9},
                      {1.5014093511107919,      0.2466402767441667,
                       -0.0041773177243823144,  -0.0012527079078075307,
                       0.00021825026433634332,  -4.9960796110367159e-6,
                       -3.4166195786951728e-6,  4.7872523795160351e-7,
                       1.3416782406545798e-8,   -1.0861185947759825e-8,
                       9.073186056721748e-10,   1.1961593385084696e-10,
                       -3.1109348129957054e-11, 9.086188564899978e-13,
                       5.374902307186049e-13,   -7.5513882768399642e-14,
                       -3.2195045097156357e-15, 1.8186363201163417e-15,
                       -9.8188484534071148e-17, -2.1260717761533962e-17,
                       2.4361082895637806e-18});
  Tensor tail = fit(
      root - 3,
      {2.83297679, 1.00167509, 0.00944585354, -0.00763948308, 0.0056817506,
       -0.00358617195, 0.00149968803, -7.92851248e-5, -0.000321967546,
       0.000131557209},
      {2.8329767987282708,     1.0016752766933986,      0.0094455220119627443,
       -0.0076438055699282185, 0.0056851824193149471,   -0.0035587940202457221,
       0.0014837373153993362,  -0.00014889803536752079, -0.0002831241382412204,
       0.00020551599511822278, -4.646196966145175e-5,   -2.2869871627789317e-5,
       2.1939447558848952e-5,  -5.9585964144834848e-6,  -1.6613002615170785e-6,
       2.0231580102546518e-6,  -6.3657052826826345e-7,  -1.0974651510162504e-7,
       1.6853566029462965e-7,  -4.2476415615190873e-8,  -9.4534827997924347e-9,
       4.8555494536112507e-9});
  if (needsFarTail) {
    Tensor farTail =
        fit(log(w) - 4.5,
            {0.988138016, 0.00910224631, -0.0031743488, 0.000612170241,
             -1.43304181e-5, 8.41134453e-6, 1.56475246e-5},
            {0.9881380312742209,      0.0091024741227640652,
             -0.0031754112213315421,  0.00060205358897418311,
             -3.7583333091209424e-5,  -1.4460911912136344e-5,
             5.7928509963071345e-6,   -1.2019325610630456e-6,
             1.6189213196354882e-7,   -9.926383259761476e-9,
             -1.8699072637901635e-9,  9.261201620067749e-10,
             -2.1915477454789344e-10, -2.3710852589473086e-10,
             1.3872969005153207e-10,  3.2988027513819209e-10,
             -2.1503823989366021e-10, -2.960490653600597e-10,
             2.3222153471131596e-10,  1.8163563751944102e-10,
             -1.7758299695427007e-10, -7.1148186544424217e-11,
             9.5944650947799455e-11,  1.3318048075534297e-11,
             -3.5767183638015595e-11, 1.8996635257752159e-12,
             8.7064968518227909e-12,  -1.800891004488351e-12,
             -1.232893380058615e-12,  4.3969536072679835e-13,
             7.7019615789489379e-14,  -4.9321863498838987e-14,
             1.1834151687609563e-15,  2.1785646996853651e-15,
             -2.8397602058310949e-16});
    tail = where(w < 16, tail, farTail * root);
  }
  return y * where(w < 5, middle, where(eq(complement, 0), HUGE_VAL, tail));
}

static Tensor erfinv(Tensor y) {
  return invertErf(y, (1 - y) * (1 + y), isDouble(y));
}

static Tensor ndtri(Tensor p) {
  return invertErf(p * 2 - 1, p * 4 * (1 - p), true) * std::numbers::sqrt2;
}

void rules::addErrorFunctionRules(RuleSet &rules) {
  auto add = [&](const char *name, Tensor (*function)(Tensor)) {
    rules.pointwise(name, Promote::IntToFloat, [=](Tensor x) {
      return function(toComputeType(x)).toUnrounded(x.dtype());
    });
  };
  add("erfc", erfc);
  add("special_erfcx", erfcx);
  add("erfinv", erfinv);
  add("special_ndtri", ndtri);
}
