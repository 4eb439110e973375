# frozen_string_literal: true

require 'shellwords'
require_relative 'vcap'

module Trimtab
  # A `check process` of a monit file: a start program, and a pid file to follow.
  class Monit
    START_SECONDS = 30
    STOP_SECONDS = 30
    QUOTED = /"[^"]*"|'[^']*'/.freeze
    # What may follow a program: `as uid vcap and gid vcap with timeout 60 seconds`.
    OPTIONS = /(?:\s+(?:as|and|with|using|seconds?|(?:uid|gid|timeout)\s+\S+))*/i.freeze

    Program = Struct.new(:command, :user, :seconds)

    class << self
      # The processes of the rendered job in `folder`, each after those that it depends on. Nil if
      # the job has no monit file.
      def read(folder)
        files = Dir.glob(['monit', '*.monit'], base: folder)
        return if files.empty?

        text = files.map { |file| File.read(File.join(folder, file)).scrub }.join("\n")
        text = text.gsub(/(#{QUOTED})|#[^\n]*/o) { Regexp.last_match(1) }
        checks = text.split(/^\s*check\s+/i).grep(/\Aprocess\s/i).map { |check| new(check) }
        checks.each_with_object([]) { |check, ordered| place(check, checks, ordered) }
      end

      private

      def place(check, checks, ordered)
        rest = checks - [check]
        rest.each { |other| place(other, rest, ordered) if check.dependencies.include?(other.name) }
        ordered << check unless ordered.include?(check)
      end
    end

    attr_reader :name, :dependencies

    def initialize(text)
      @name = unquote(text[/\Aprocess\s+(\S+)/i, 1])
      @dependencies = text.scan(/\bdepends\s+(?:on\s+)?([^\s,]+(?:\s*,\s*[^\s,]+)*)/i).join(',').split(/[\s,]+/)
      @pid_file = unquote(text[/\bpidfile\s+(#{QUOTED}|\S+)/io, 1])
      @start = program(text, 'start', START_SECONDS) or refuse('it has no start program; add one')
      @stop = program(text, 'stop', STOP_SECONDS)
      refuse('it has no pidfile, so it cannot be followed; add one, or use bpm') unless @pid_file || bpm_process
    end

    # The name of the process in bpm.yml, if the start program is `bpm start`.
    def bpm_process
      program, verb, *rest = @start.command
      return unless File.basename(program) == 'bpm' && verb == 'start'

      rest.join(' ')[/(?:\A| )(?:-p|--process)[ =](\S+)/, 1] || rest.first
    end

    def start(supervisor)
      children = supervisor.children
      # It is from an earlier container, whose pids mean nothing here.
      FileUtils.rm_f(@pid_file)
      starter = children.spawn("the start program of process #{name}", @start.command, **Vcap.spawn_options(@start.user))
      @started = supervisor.wait_until(@start.seconds) do
        status = children.status(starter)
        next alive? if status.nil? || status.success?

        refuse("its start program #{Children.describe(status)}; see the container's log")
      end
      return if @started

      refuse("its pidfile named no running process within #{@start.seconds} s; see the container's log")
    end

    # Why it no longer runs, or nil.
    def failure
      "process #{name}, which its pidfile named, has ended" if @started && !alive?
    end

    def stop(supervisor)
      return unless @started && alive?

      children = supervisor.children
      what = "the stop program of process #{name}"
      stopper = children.spawn(what, @stop.command, **Vcap.spawn_options(@stop.user)) if @stop
      children.signal('TERM', @pid) unless stopper
      supervisor.wait_until(@stop&.seconds || STOP_SECONDS) { !alive? && (!stopper || children.status(stopper)) }
    end

    private

    def refuse(problem)
      raise Failure, "monit, process #{name}: #{problem}"
    end

    def unquote(word)
      word&.match?(/\A#{QUOTED}\z/o) ? word[1..-2] : word
    end

    def program(text, verb, seconds)
      found = text.match(/\b#{verb}\b\s*(?:program)?\s*=?\s*(#{QUOTED})(#{OPTIONS})/i)
      command = unquote(found[1]).shellsplit if found
      return if command.nil? || command.empty?

      user = unquote(found[2][/uid\s+(\S+)/i, 1]) || 'root'
      Program.new(command, user, (found[2][/timeout\s+(\d+)/i, 1] || seconds).to_i)
    rescue ArgumentError
      refuse("its #{verb} program has an unmatched quote; correct it")
    end

    # A daemon may hand over to a successor, or remove the file before it has ended.
    def alive?
      [written_pid, @pid].any? { |pid| running?(pid) && (@pid = pid) }
    end

    def written_pid
      File.read(@pid_file).to_i
    rescue SystemCallError
      nil
    end

    def running?(pid)
      pid.to_i > 1 && Process.kill(0, pid)
    rescue Errno::ESRCH, RangeError
      false
    end
  end
end
