package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Threshold is a level: a percentage of the limit, or else a number of bytes.
type Threshold struct {
	Percent float64
	Bytes   uint64
}

// Of returns the threshold in bytes under a limit. A percentage of no limit is 0.
func (t Threshold) Of(limit uint64) uint64 {
	if t.Bytes > 0 {
		return t.Bytes
	}
	return uint64(float64(limit) * t.Percent / 100)
}

func (t Threshold) String() string {
	if t.Bytes > 0 {
		return resource.NewQuantity(int64(t.Bytes), resource.BinarySI).String()
	}
	return strconv.FormatFloat(t.Percent, 'f', -1, 64) + "%"
}

// Every container uses more than smallest, so a quantity below it is a slip of the unit.
const (
	smallest = 1 << 20
	largest  = 1 << 60
)

// The exponent is short because the time to parse a quantity grows with it.
var numberAndUnit = regexp.MustCompile(`^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(%|[a-zA-Z]{0,3}|[eE][0-9]{1,2})$`)

func parseThreshold(text string) (Threshold, error) {
	match := numberAndUnit.FindStringSubmatch(joinUnit(text))
	if match == nil {
		return Threshold{}, errors.New("is neither a percentage such as 90% or 92.5%, nor a quantity such as 400Mi")
	}
	digits, unit := match[1], match[2]
	number, _ := strconv.ParseFloat(digits, 64) // the pattern admits only numbers
	if unit == "%" {
		if number <= 0 || number >= 100 {
			return Threshold{}, errors.New("must be above 0% and below 100%, where the kernel kills")
		}
		return Threshold{Percent: number}, nil
	}
	quantity, err := resource.ParseQuantity(digits + unit)
	switch size := quantity.AsApproximateFloat64(); {
	case err != nil:
		return Threshold{}, fmt.Errorf("has a unit that Kubernetes does not know; did you mean %s?", likely(number, unit))
	case size == 0:
		return Threshold{}, errors.New("must be above zero")
	case size < smallest:
		return Threshold{}, fmt.Errorf("is less than 1Mi, which every container exceeds; did you mean %s?", likely(number, unit))
	case size > largest:
		return Threshold{}, errors.New("is more than 1Ei")
	}
	return Threshold{Bytes: uint64(quantity.Value())}, nil
}

// likely guesses what a refused quantity was meant to be.
func likely(number float64, unit string) string {
	switch {
	case unit == "" && number < 1:
		return fmt.Sprintf("%.4g%%", number*100)
	case unit == "" && number < 100:
		return fmt.Sprintf("%g%% or %[1]gMi", number)
	case strings.HasPrefix(strings.ToUpper(unit), "G"), number < 1:
		return fmt.Sprintf("%gGi", number)
	case strings.HasPrefix(strings.ToUpper(unit), "K") && number >= 1024:
		return fmt.Sprintf("%.0fKi", number)
	}
	return strconv.FormatFloat(number, 'f', -1, 64) + "Mi"
}
