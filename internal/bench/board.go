package main

import (
	"slices"
	"time"
)

// A board is a table with a row for each comparison and a column for each workload. Sections fill it in.
type board struct {
	title string
	rows  []string
	cells map[[2]string]string // by row and workload
}

var (
	versusSDK = &board{title: "Times as fast as the SDK", cells: map[[2]string]string{}}
	overheads = &board{title: "Time, as a multiple of another's", cells: map[[2]string]string{}}
)

const timeColumn = "Time a typical event"

func (b *board) set(name string, w workload, ours time.Duration, ratio string) {
	if !slices.Contains(b.rows, name) {
		b.rows = append(b.rows, name)
	}
	if b.cells[[2]string{name, w.name}] = ratio; w.id == "typical" {
		b.cells[[2]string{name, timeColumn}] = per(ours, w.length())
	}
}

// faster enters how many times as fast as the SDK something is.
func faster(name string, w workload, ours, sdk time.Duration) {
	versusSDK.set(name, w, ours, ratio(sdk, ours))
}

// costs enters one time as a multiple of another.
func costs(name string, w workload, time, baseline time.Duration) {
	overheads.set(name, w, time, closeRatio(time, baseline))
}

func (b *board) print() {
	if len(b.rows) == 0 {
		return
	}
	columns := []string{timeColumn}
	for _, w := range selected() {
		columns = append(columns, w.name)
	}
	header(append([]string{b.title}, columns...)...)
	for _, name := range b.rows {
		cells := []string{name}
		for _, column := range columns {
			cells = append(cells, b.cells[[2]string{name, column}])
		}
		row(cells...)
	}
}
