// Package browsertest tests the page of package inspect in headless Chromium. It is
// a module of its own so that berth does not depend on the browser's driver.
package browsertest
